"""A Gymnasium env for `ab --interleave`. It writes a diary of its steps, and can be told to change, die or hang."""

import os
import signal
import threading
import time

import gymnasium
import numpy as np

TASK = "support.turn_tasks:Turns-v0"


class Turns(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, step_s=0.002, event="", at=0, diary=""):
        self.step_s, self.event, self.at, self.steps = step_s, event, at, 0
        self.write = lambda word: None
        with open("pids", "a") as pids:
            print(os.getpid(), file=pids)
        if event == "no_room":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if diary:
            descriptor = os.open("diary", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            self.write = lambda word: os.write(descriptor, f"{diary} {word}\n".encode())
            threading.Thread(target=self.tick, daemon=True).start()

    def tick(self):
        while True:
            self.write("tick")
            time.sleep(0.001)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.write(self.steps)
        event = self.event if self.steps == self.at else ""
        if event == "raise":
            raise RuntimeError("the solver diverged")
        if event == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(600 if event == "hang" else self.step_s)
        return action.astype(np.float32), 1.0 + (event == "bonus"), False, False, {}


gymnasium.register("Turns-v0", Turns, max_episode_steps=50)
