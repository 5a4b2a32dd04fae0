"""`bench step` as one side of `ab --interleave`: it steps only when the coordinator gives it a turn."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepgauge.base.channel import Channel
from stepgauge.base.errors import WorkloadError
from stepgauge.bench.fingerprint import Fingerprint
from stepgauge.bench.launch import BenchLaunch
from stepgauge.bench.options import StepOptions
from stepgauge.bench.recording import LaunchBenchmark
from stepgauge.bench.stepping import Window, time_window
from stepgauge.measure.outputs import COPY_VARIABLE
from stepgauge.measure.tree import ProcessTree
from stepgauge.protocols import Array, Env
from stepgauge.results.interleaving import LINK, PAIR
from stepgauge.results.measurements import StringMetadata

_SAMPLE_INTERVAL_S = 1.0


def find_coordinator(output_path: str) -> str | None:
    """The address of the `ab --interleave` that started this launch. A launcher may have cleared the environment."""
    folders = filter(None, (os.environ.get(COPY_VARIABLE), output_path))
    return next((os.readlink(link) for folder in folders if (link := Path(folder, LINK)).is_symlink()), None)


class Turns:
    """Takes turns until the coordinator ends them. The other side goes on waiting until the launch is saved."""

    def __init__(self, address: str, launch: BenchLaunch) -> None:
        self.fingerprint = Fingerprint()
        self._address, self._launch = address, launch

    def take(
        self,
        recording: LaunchBenchmark,
        env: Env,
        actions: Iterator[Array],
        options: StepOptions,
        windows: list[Window],
    ) -> None:
        """Warm up, and then add a window to `windows` for each timed turn."""

        def step(count: int) -> Window:
            return time_window(env, actions, count, options.sync_each_step, keep=self.fingerprint.keep)

        for _ in range(options.warmup_frames):
            step(1)
            self.fingerprint.digest()
        recording.expect_competition()
        recording.update_manual_recorders()
        channel = self._connect()
        self._launch.context.progress("Taking turns")
        cores, waits, sampled = _cores(), [], time.monotonic()
        can_pin = env.device == "cpu" and bool(cores) and _queued_s() is not None and len(ProcessTree().members()) == 1
        about = {"task": self._launch.task.name, "num_envs": env.num_envs, "steps": options.num_frames}
        channel.send(**about, cores=cores if can_pin else [])
        while (order := channel.receive()) and "steps" in order:
            if order["core"] is not None:
                os.sched_setaffinity(0, [order["core"]])
            with recording.undisturbed():
                process, thread, queued = time.process_time(), time.thread_time(), _queued_s() or 0.0
                window = step(order["steps"])
                waited, own = (_queued_s() or 0.0) - queued, time.thread_time() - thread
                others = time.process_time() - process - own
            if order["timed"]:
                windows.append(window)
                waits.append(max(0.0, min(waited, window.seconds - own)))
            self.fingerprint.digest()
            if time.monotonic() - sampled > _SAMPLE_INTERVAL_S:  # A monitor's thread would sample during a turn.
                recording.update_manual_recorders()
                sampled = time.monotonic()
            channel.send(seconds=window.seconds, own_cpu=own, other_cpu=others)
        if order is None:
            raise WorkloadError("`ab` stopped before this launch had taken all its turns.")
        if can_pin:
            os.sched_setaffinity(0, cores)
        recording.update_manual_recorders()
        recording.add_measurement("benchmark_info", metadata=StringMetadata(PAIR, order["pair"]))
        recording.data.update(seed=self._launch.task.seed, queueing_left_out=order["without_queueing"])
        recording.add_samples("window_s", [window.seconds for window in windows])
        recording.add_samples("window_steps", [len(window.step_seconds) for window in windows])
        for name, samples in {"window_queued_s": waits, **self.fingerprint.samples}.items():
            recording.add_samples(name, samples)
        if order["without_queueing"]:
            windows[:] = [replace(w, seconds=w.seconds - wait) for w, wait in zip(windows, waits, strict=True)]

    def _connect(self) -> Channel:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self._address)
        except OSError as error:
            connection.close()
            raise WorkloadError(
                f"This launch cannot reach `ab --interleave` at {self._address}: {error.strerror}.",
                "Run both on one machine as one user, and share the temporary folder with any container.",
            ) from error
        channel = Channel(connection)
        self._launch.context.close_later(channel.close)
        return channel


def _cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def _queued_s() -> float | None:
    """How long this thread has been ready to run while other work had its core. Only Linux tells."""
    with suppress(OSError, IndexError, ValueError), open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
        return int(file.read().split()[1]) / 1e9
    return None
