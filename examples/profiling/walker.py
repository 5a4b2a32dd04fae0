"""A toy task to profile. Its `height` can be made slow, as a property that began to recompute something would be.

stepgauge profile run -o before --trace trace.json -- python walker.py
stepgauge profile run -o after --trace trace.json -- python walker.py --slow
stepgauge profile diff before after
"""

import sys

import numpy as np


class Walker:
    def __init__(self, slow=False):
        self.slow = slow
        self.state = np.random.default_rng(0).random((4096, 32))

    @property
    def height(self):
        return np.median(self.state, axis=1) if self.slow else self.state[:, 0]

    def physics(self):
        self.state *= 0.999

    def reward(self):
        return -np.abs(self.height - 1.0)

    def step(self):
        self.physics()
        return self.reward()


def run(slow):
    walker = Walker(slow)
    for _ in range(100):
        walker.step()


if __name__ == "__main__":
    run(slow="--slow" in sys.argv)
