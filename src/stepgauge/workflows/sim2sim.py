"""Whether a policy works in plain MuJoCo, and what restores it if it does not."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, absolute_path, timestamp, unique_token, writable_folder
from stepgauge.evaluation.folders import evaluation_folder, new_subfolder
from stepgauge.evaluation.launches import LocalLaunches, ask
from stepgauge.evaluation.play.video import check_video_path
from stepgauge.evaluation.requests import Check, Diagnose, WorkerOptions
from stepgauge.protocols import PLAIN_MUJOCO, SILENT, Listener
from stepgauge.results.sim2sim import KIND, Sim2Sim
from stepgauge.results.spec import EvalFlags, EvalSpec
from stepgauge.results.store import SUFFIX, save_result
from stepgauge.workflows.evaluate import checkpoint_at, tidied_on_bad_input

if TYPE_CHECKING:
    from typing_extensions import Unpack

NUM_ENVS = 32
FEWEST_ENVS = 10
SPEC_FLAGS = ("robot", "controller", "num_envs", "seed", "activation", "imports", "overrides")


def sim2sim(
    checkpoint: StrPath,
    *,
    video: StrPath | None = None,
    output_path: StrPath | None = None,
    timeout: float | None = None,
    listener: Listener = SILENT,
    **flags: Unpack[EvalFlags],
) -> Sim2Sim:
    """Play a policy in plain MuJoCo and, if it fails there, try repairs, as `stepgauge sim2sim` does.

    Args:
        checkpoint: A bundle, a checkpoint or an export. A run folder stands for its latest checkpoint.
        video: An .mp4 or .gif file, to show one episode before and after the best repair.
        output_path: The folder for the result. By default, a new one beside the checkpoint.
        timeout: The limit on the simulator's wall time, in seconds.
        listener: Receives progress and notes. By default nothing is shown.
        **flags: `robot`, `controller`, `num_envs` (here 32 by default), `seed`, `activation`, `imports` and
            `overrides`, as in `EvalSpec`.
    """
    if others := [name for name in flags if name not in SPEC_FLAGS]:
        raise InputError(
            f"sim2sim does not take {others[0]}.", f"It takes {', '.join(SPEC_FLAGS)}. `evaluate` takes all."
        )
    flags.setdefault("num_envs", NUM_ENVS)
    spec, notes = replace(EvalSpec(**flags), task=PLAIN_MUJOCO), list[str]()
    if spec.num_envs < FEWEST_ENVS:
        raise InputError("So few episodes cannot show that 9 in 10 succeed.", f"Give --num_envs {FEWEST_ENVS} or more.")
    path, film = checkpoint_at(checkpoint, notes), None if video is None else absolute_path(video)
    if film:
        check_video_path(film)
    folder = (new_subfolder(evaluation_folder(path)) if output_path is None else writable_folder(output_path)).resolve()
    stem = folder / f"{KIND}_{timestamp()}_{unique_token()}"
    options = WorkerOptions(named=[str(path)] if Path(checkpoint).is_file() else [], render=film is not None)
    log = Path(f"{stem}.log")
    with tidied_on_bad_input(log, output_path is None), LocalLaunches(options, log, listener, timeout) as launches:
        ((launch, _),) = ask(launches, Check([spec], [str(path)])).require_all().launches([str(path)])
        reply = ask(launches, Diagnose(launch, str(path), film))
    diagnosis = replace(reply.diagnosis, warnings=[*notes, *reply.diagnosis.warnings])
    return replace(diagnosis, result=save_result(diagnosis.to_result(reply.provenance), f"{stem}{SUFFIX}"))
