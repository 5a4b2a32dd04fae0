"""Choosing an episode of a saved evaluation, and setting up the very same test to see it again."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, file_sha256
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.play.record import Ending
from stepgauge.results import robustness
from stepgauge.results.breakdown import condition_rows
from stepgauge.results.conditions import parse_conditions
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Evaluation, load_evaluation
from stepgauge.results.store import load_result
from stepgauge.sims.overrides import parse_overrides

_NAMES_CODE = re.compile(r"\w:\w|\$\{")  # `module:function`, or a Hydra resolver.


def row_of(episodes: Episodes, env: int, episode: int) -> int:
    """The row of one env's nth episode."""
    rows = np.flatnonzero((episodes["env"] == env) & (episodes["episode"] == episode))
    if not rows.size:
        raise InputError(
            f"The evaluation has no episode {episode} of env {env}.",
            f"Its envs go from 0 to {episodes['env'].max()}, and their episodes from 0 to {episodes['episode'].max()}.",
        )
    return int(rows[0])


def find_episode(saved: StrPath, choice: str, checkpoint: Path | None) -> tuple[Evaluation, Ending]:
    """The episode that a user means, and its rollout, in a saved evaluation or robustness sweep.

    In a sweep of several checkpoints it is one of `checkpoint`'s, or else of the first.
    """
    if Path(saved).is_dir() or load_result(saved, with_samples=False).kind != robustness.KIND:
        evaluation = load_evaluation(saved)
        return evaluation, choose_episode(evaluation.episodes, choice)
    swept = robustness.load_robustness(saved).checkpoints
    digest = file_sha256(checkpoint) if checkpoint else None
    own = next((one for one in swept if one.subject.file_hash == digest), swept[0])
    rollouts = [load_evaluation(Path(saved).parent / path) for path in own.rollouts]
    name, _, scenario = choice.partition("=")
    if name != robustness.SCENARIO:
        scenario = ""
    elif scenario not in (names := {one.setup.scenario for one in rollouts}):
        raise InputError(f"The sweep has no scenario {scenario!r}.", did_you_mean(scenario, names - {""}))
    rollouts = [one for one in rollouts if one.setup.scenario == scenario]
    row = _chosen_row(Episodes.join([one.episodes for one in rollouts]), "worst" if scenario else choice)
    number, row = divmod(row, len(rollouts[0].episodes))
    return rollouts[number], Ending.of(rollouts[number].episodes, row)


def choose_episode(episodes: Episodes, choice: str) -> Ending:
    """The episode that a user means by `worst`, `best`, an outcome, a condition, `ENV` or `ENV:EPISODE`.

    Failures are worse than successes, and then a lower return is worse. An outcome's name, or a condition such as
    `push=2`, gives its worst case.
    """
    return Ending.of(episodes, _chosen_row(episodes, choice))


def _chosen_row(episodes: Episodes, choice: str) -> int:
    if place := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", choice):
        return row_of(episodes, int(place[1]), int(place[2] or 0))
    if "=" in choice:
        dealt = condition_rows(episodes)
        if (condition := parse_conditions(choice)[0]) not in dealt:
            raise InputError(f"No episode met {condition}.", f"They met: {', '.join(map(str, dealt))}.")
        rows = np.lexsort((episodes["return"], episodes.survived))
        return int(rows[dealt[condition][rows] & ~episodes.unstarted[rows]][0])
    rows = np.lexsort((episodes["return"], episodes.succeeded))
    rows = rows[~episodes.unstarted[rows]]
    if choice in ("worst", "best"):
        ended = rows[~episodes.unfinished[rows]]
        rows = ended if ended.size else rows
        return int(rows[0 if choice == "worst" else -1])
    if not (matching := rows[episodes.outcome[rows] == choice]).size:
        choices = ["worst", "best", *dict.fromkeys(episodes.outcome[rows])]
        listing = f"Give --episode one of {', '.join(choices)}, or an env's number."
        raise InputError(f"No episode ended as {choice!r}.", f"{did_you_mean(choice, choices)} {listing}".strip())
    return int(matching[0])


def config_of(evaluation: Evaluation, typed: Mapping[str, Any]) -> EvalConfig:
    """The config that an evaluation was made under.

    A result file may come from anyone, so whatever in it would import code must be among the `typed` flags too.
    """
    contract, setup = evaluation.contract, evaluation.setup
    fixed = {"task": contract.task, "num_envs": contract.num_envs, "seed": contract.seed, "restore": setup.restore}
    fixed |= {"fixed_horizon": contract.fixed_horizon}
    words = typed.get("overrides", ())
    changes = [f"{name}={typed[name]}" for name, value in fixed.items() if typed.get(name, value) != value]
    changes += ["--curriculum"] if "curriculum" in typed else []
    changes += ["--perturb"] if typed.get("perturb") else []
    if changes := changes + [word for word in words if word not in setup.overrides]:
        raise InputError(
            f"A replay keeps the evaluation's settings, so it cannot take {', '.join(changes)}.",
            "Leave that out, or play the checkpoint afresh without --replay.",
        )
    unconfirmed = [f"--import {module}" for module in setup.imports if module not in typed.get("imports", ())]
    unconfirmed += [word for word in setup.overrides if _names_code(word) and word not in words]
    if ":" in contract.task and "task" not in typed:
        unconfirmed.append(f"--task {contract.task}")
    if unconfirmed:
        raise InputError(
            f"Replaying {evaluation.path} would run code that it names.",
            f"If you trust it, add: {' '.join(unconfirmed)}",
        )
    return EvalConfig(
        **fixed,  # type: ignore[arg-type]
        benchmark_steps=contract.benchmark_steps,
        episodes_per_env=contract.episodes_per_env,
        episode_seed=contract.episode_seed,
        success=contract.success_terms,
        device=typed.get("device", contract.device),
        overrides=setup.overrides,
        imports=typed.get("imports", ()),
        enable_cameras=setup.enable_cameras,
        activation=typed.get("activation", setup.activation),
        scenario=setup.scenario,
        custom_metrics=typed.get("custom_metrics", ()),
        perturb=contract.perturbations,
        stage=setup.stage,
    )


def _names_code(word: str) -> bool:
    """Judged on the value too, since an escape within quotes can spell any character."""
    return bool(_NAMES_CODE.search(f"{word} {parse_overrides([word])[0].value}"))
