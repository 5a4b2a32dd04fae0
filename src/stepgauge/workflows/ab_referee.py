"""One pair of `ab --interleave`: both commands stay alive and take short turns, so that they meet the same noise."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from stepgauge.base import units
from stepgauge.base.errors import InputError, WorkloadError
from stepgauge.base.processes import is_out_of_memory
from stepgauge.measure.limits import memory_limit
from stepgauge.workflows.ab_player import Player, PlayerFailed
from stepgauge.workflows.ab_side import PLACEHOLDER, Side

TURN_S = 0.02
"""Longer turns share less of their noise. Shorter ones would spend more of their time on cold caches."""

_UNTIMED_ROUNDS = 3
_MOST_HELP = 0.05  # A task is single-threaded if its other threads use under this share of the CPU time.
_PLAIN_AB = "Leave out --interleave, so that `ab` runs one command at a time, or lower --num_envs."


@dataclass
class Referee:
    """Plays pairs of launches.

    Attributes:
        vary: The settings that may differ between two benchmarks that take turns with each other.
    """

    shuffler: random.Random
    vary: Collection[str]
    _is_first_pair: bool = True

    def play(self, launches: Sequence[tuple[Side, Path]], variables: dict[str, str], seconds: float) -> None:
        """Run both commands to their ends, giving each benchmark in them at least `seconds` of turns.

        Raises:
            WorkloadError: A side died or hung, or there is no room for both.
            InputError: A command has no `bench step` in it.
        """
        players: list[Player] = []
        try:
            with ExitStack() as stack:
                for side, folder in launches:
                    if players and self._is_first_pair:  # One at a time, to see whether the second will fit.
                        _await_workers(players)
                        _require_room_for_another(players[0])
                    players.append(stack.enter_context(Player(side, folder, variables)))
                self._is_first_pair = False
                while ready := _await_workers(players):
                    self._take_turns(self._partners(ready), seconds)
        except PlayerFailed as failed:
            error = failed.player.side.failure(failed.how, failed.player.folder)
            if len(players) > 1 and is_out_of_memory(error.problem):
                raise WorkloadError(
                    error.problem, f"The two commands may not both fit in memory. {_PLAIN_AB} {error.fix}"
                ) from None
            raise error from None

    def _partners(self, ready: list[Player]) -> list[Player]:
        """Both, unless the candidate has come to a benchmark that the baseline lacks. It then takes its turns alone."""
        names = [name for name in ("task", "num_envs") if name not in self.vary]
        is_alike = len({tuple((player.ready or {})[name] for name in names) for player in ready}) == 1
        return ready if is_alike else [max(ready, key=lambda player: player.side.name)]

    def _take_turns(self, players: list[Player], seconds: float) -> None:
        """Both sides take the same steps in each round, in a random order.

        Single-threaded work on a CPU allows more. Both sides then share one core in a round, since cores differ in
        speed, and the time that each spent queueing behind other processes is left out. With several threads or a GPU,
        work goes on while the main thread queues, so wall time is used as it is.
        """
        hellos = [player.ready or {} for player in players]
        cores = sorted(set.intersection(*(set(hello["cores"]) for hello in hellos)))
        own_cpu, other_cpu = dict.fromkeys(players, 0.0), dict.fromkeys(players, 0.0)
        steps, spent, taken = 1, 0.0, 0

        def play_round(timed: bool, core: int | None) -> None:
            nonlocal steps, spent, taken
            for player in self.shuffler.sample(players, len(players)):
                report = player.turn(steps, timed, core)
                own_cpu[player] += report["own_cpu"]
                other_cpu[player] += report["other_cpu"]
                spent, taken = spent + report["seconds"], taken + steps
            steps = max(1, min(round(TURN_S * taken / spent), 8 * steps))

        def is_single_threaded() -> bool:
            return bool(cores) and all(other_cpu[player] <= _MOST_HELP * own_cpu[player] for player in players)

        for _ in range(_UNTIMED_ROUNDS):
            play_round(False, None)
        shares_a_core, rounds = is_single_threaded(), 0
        left, deadline = max(hello["steps"] for hello in hellos), time.monotonic() + seconds
        while left > 0 or time.monotonic() < deadline:
            left, rounds = left - steps, rounds + 1
            play_round(True, cores[rounds // 16 % len(cores)] if shares_a_core else None)
        pair, without_queueing = os.urandom(8).hex(), shares_a_core and is_single_threaded()
        for player in players:
            player.dismiss(pair, without_queueing)


def _await_workers(players: list[Player]) -> list[Player]:
    """Those that have a worker waiting for turns. The others' commands have ended."""
    for player in players:
        player.await_worker(*players)
        if not player.benchmarks:
            raise InputError(
                f"Command {player.side.name.upper()} ended without taking a turn. Its output is in {player.folder}",
                "With --interleave, each command must run `stepgauge bench step`, from a stepgauge that has this flag. "
                f"If its launcher clears the environment, add --output_path {PLACEHOLDER}. "
                "For any other command, leave out --interleave.",
            )
    return [player for player in players if player.ready is not None]


def _require_room_for_another(player: Player) -> None:
    """Refuse before the kernel kills something. A GPU that is too small shows when the second side starts."""
    needed, free, limit = player.private_bytes(), psutil.virtual_memory().available, memory_limit()
    room = free if limit is None else min(free, limit - needed)
    if needed > room:
        raise WorkloadError(
            f"The two commands do not fit in memory at once. Command {player.side.name.upper()} holds "
            f"{units.size(needed)}, and {units.size(max(0, room))} is left for the other.",
            _PLAIN_AB,
        )
