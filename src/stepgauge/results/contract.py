"""The terms of a test. Scores are comparable only under equal contracts."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

from stepgauge.base.jsontext import JsonRecord
from stepgauge.base.trees import canonical_text


@dataclass(frozen=True)
class Contract(JsonRecord):
    """Everything but the policy that decides an evaluation's episodes and how they are judged.

    Attributes:
        env_config_hash: Of the env's config, without settings that leave the task unchanged.
        device: "cpu" or "cuda". Which GPU of several does not count.
        seed: What the env was built with, which decides whatever it randomises once.
        episode_seed: What the episodes were drawn with. It is `seed`, except in a ranking's held-out evaluation.
        curriculum: Where the curriculum was frozen: "start", "trained", or whatever about the trained stage makes a
            difference to this task, such as "step 357648". The first release always tested at the start.
        fixed_horizon: Whether an episode that was still going at `benchmark_steps` ended there as a time-out.
        perturbations: The conditions that were dealt across the envs, such as "action_delay=2".
        world_hash: As `env_config_hash`, before anything was restored from a run. It is equal for policies that
            bring different settings of their own to the same world. The first release left it empty.
        physics: The physics engine, for a simulator that has several. The first release left it empty.
        files_hash: Of the files that the task read, such as its robot's model. Empty if that was not recorded.
        noise_hash: Of the scale of the observation noise, if that is among the perturbations.
        commands: The velocity commands that were held, such as "0.5,0,0". Empty if the task drew its own.
    """

    task: str
    env_config_hash: str
    simulator: str
    simulator_version: str
    device: str
    num_envs: int
    benchmark_steps: int
    seed: int
    episode_seed: int
    episodes_per_env: int
    success_terms: tuple[str, ...]
    curriculum: str = "start"
    fixed_horizon: bool = False
    perturbations: tuple[str, ...] = ()
    world_hash: str = ""
    physics: str = ""
    files_hash: str = ""
    noise_hash: str = ""
    commands: tuple[str, ...] = ()

    def hashed(self) -> dict[str, Any]:
        """The fields that the names of saved files are made from. `commands` is among them only if some are held."""
        return {name: value for name, value in self.to_json().items() if name != "commands" or value}

    def differences(self, other: Contract) -> list[tuple[str, Any, Any]]:
        """Each field that differs, with this contract's value and the other's.

        `world_hash` is never one of them, since `env_config_hash` covers it. See `same_world`. Nor is `physics` or
        `files_hash`, where one of the two lacks it.
        """
        mine, theirs = self.to_json(), other.to_json()
        del mine["world_hash"]
        for name in ("physics", "files_hash"):
            if not (mine[name] and theirs[name]):
                del mine[name]
        return [(name, mine[name], theirs[name]) for name in mine if mine[name] != theirs[name]]

    def same_world(self, other: Contract) -> bool:
        """Whether the two configs differ at most in what each policy's run restored."""
        return self.env_config_hash == other.env_config_hash or "" != self.world_hash == other.world_hash


def fingerprint(value: Any) -> str:
    """A short hash of JSON data that is the same for equal values, however they are spelt."""
    return hashlib.sha256(canonical_text(value).encode()).hexdigest()[:16]


def derived_seed(*parts: Any) -> int:
    """A seed that depends on nothing but `parts`, and is unrelated to the seed of any other parts."""
    return int(fingerprint(parts), 16) % 2**31
