"""The spec of a result that was stored without one.

Such an evaluation kept its flags in its `setup`, and such a ranking or sweep only in the words of its commands.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepgauge.results.contract import Contract
from stepgauge.results.spec import FLAGS, EvalSpec

_Document = Mapping[str, Any]
_IN_SETUP = ("scenario", "overrides", "imports", "enable_cameras", "restore", "activation", "custom_metrics")
_SWITCHES = ("--enable_cameras", "--no_restore", "--fixed_horizon", "--minimize", "--allow_smoke")


def evaluation_spec(setup: _Document, contract: Contract) -> EvalSpec:
    """The spec of an evaluation, given its stored `setup`."""
    spec = replace(_spec_of(contract), **{name: setup[name] for name in _IN_SETUP if name in setup})
    if contract.benchmark_steps == setup.get("steps_needed") and not contract.fixed_horizon:
        spec = replace(spec, benchmark_steps=None)
    if spec.curriculum == "start":
        return spec
    levels = [term["override"] for term in setup.get("curriculum", {}).values() if term.get("override")]
    return replace(spec, overrides=list(dict.fromkeys([*levels, *spec.overrides])))


def ranking_keys(document: _Document) -> dict[str, Any]:
    """The keys `specs`, `picked`, `held_out_seeds` and `asked` of a ranking."""
    contracts = {scenario: Contract.from_json(stored) for scenario, stored in document["contracts"].items()}
    tiebreak = _flags(document.get("break_ties") or [])
    given = _flags(document.get("reproduce") or []) or tiebreak
    specs = {name: replace(_spec_of(contract), scenario=name) for name, contract in contracts.items()}
    if given:
        specs = dict(zip(contracts, _specs_in(given, contracts), strict=True))
    seed = next(iter(contracts.values())).seed
    seeds, pick = [seed, next(map(int, given.get("--episode_seed", [])), seed)], document["pick"]
    outside = {"checkpoint": pick, "weights_hash": ""} if pick else None  # A baseline that was kept but not ranked.
    asked = {
        "paths": tiebreak.get("paths", []),
        "metric": tiebreak.get("--metric", [None])[0],
        "method": tiebreak.get("--method", ["auto"])[0],
        "budget": next(map(int, tiebreak.get("--budget", [])), None),
        "margin": next(map(float, tiebreak.get("--margin", [])), None),
        "baseline": tiebreak.get("--baseline", [None])[0],
        "output_path": tiebreak.get("--output_path", [None])[0],
        "allow_smoke": "--allow_smoke" in tiebreak,
    }
    return {
        "specs": {name: spec.to_json() for name, spec in specs.items()},
        "picked": next((row for row in document["candidates"] if row["checkpoint"] == pick), outside),
        "held_out_seeds": seeds if document.get("reproduce") else None,
        "asked": asked if tiebreak else None,
    }


def sweep_keys(document: _Document) -> dict[str, Any]:
    """The keys `spec` and `saved_as` of a robustness sweep. Its overrides are known only to its rollouts."""
    replay = _flags(document.get("replay") or [])
    spec = replace(_spec_of(Contract.from_json(document["contract"])), imports=replay.get("--import", ()))
    return {"spec": spec.to_json(), "saved_as": replay.get("--replay", [None])[0]}


def _spec_of(contract: Contract) -> EvalSpec:
    """All that a contract tells."""
    stage = contract.curriculum.partition(",")[0]
    spec = EvalSpec(
        task=contract.task,
        num_envs=contract.num_envs,
        benchmark_steps=contract.benchmark_steps,
        episodes_per_env=contract.episodes_per_env,
        seed=contract.seed,
        success=contract.success_terms or None,
        curriculum=stage.removeprefix("step ") if stage.startswith(("step ", "start")) else "trained",
        fixed_horizon=contract.fixed_horizon,
        perturb=contract.perturbations,
    )
    return spec.with_episode_seed(contract.episode_seed)


def _specs_in(given: Mapping[str, list[str]], contracts: Mapping[str, Contract]) -> Iterator[EvalSpec]:
    """The spec of each scenario in a stored command. The command's episode seed may be the held-out one."""
    settings: dict[str, Any] = {}
    for name, flag in FLAGS.items():
        if (words := given.get(flag.name)) is None or flag.form == "scenario":
            continue
        if flag.form == "switch":
            settings[name] = not getattr(EvalSpec, name)
        elif flag.form in ("count", "seed"):
            settings[name] = int(words[0])
        else:
            settings[name] = words[0] if flag.form in ("text", "commas") else words
    spec = EvalSpec(**settings)
    for word, (name, contract) in zip(given.get("--scenario", [""]), contracts.items(), strict=True):
        overrides = [*spec.overrides, *shlex.split(word.partition(":")[2])]
        yield replace(spec, scenario=name, overrides=overrides).with_episode_seed(contract.episode_seed)


def _flags(command: Sequence[str]) -> dict[str, list[str]]:
    """The values of each flag of a stored command, with "paths" before the first flag and "overrides" after it."""
    values: dict[str, list[str]] = {}
    words, bare = iter(command[2:]), "paths"
    for word in words:
        if word.startswith("--"):
            values.setdefault(word, []).append("" if word in _SWITCHES else next(words, ""))
            bare = "overrides"
        else:
            values.setdefault(bare, []).append(word)
    return values
