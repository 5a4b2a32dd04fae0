"""Where what was played contradicts what training left: its curves, and its normaliser's statistics of each input.

`check_training` finds the gross contradictions, which mean that the policy or its world is not the one that was
trained. `disagreements` words the milder ones of a ranking. Playing better than in training is never gross: training
had exploration noise, and its curves lag.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.analyze.curves.progress import TagSeries
from stepgauge.analyze.curves.reference import WINDOW, Reference, TrainingCurves
from stepgauge.base import units
from stepgauge.results.breakdown import condition_rows
from stepgauge.results.conditions import CONTROL
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.ranking import Candidate, Ranking, ScoresJson, estimate_in, scores_json
from stepgauge.results.training_check import InputFigures, TrainingCheck, TrainingFinding
from stepgauge.runs.folder import Run, run_of
from stepgauge.stats.intervals import Estimate, wilson

_MILD = 0.25
"""A shortfall, as a share of a figure's size or of what training gained. Exploration noise explains smaller ones."""
_GROSS = 0.5
_NEGLIGIBLE = 0.02
"""The share of the whole reward under which a term's loss is not worth naming."""
_GROSS_RISE = 1 / 3
"""Of the share of episodes that end in one failure."""
_BY_CHANCE = 0.01
"""How rarely a sound policy may give nothing but bad episodes, which their narrow interval does not allow for."""
_SHARE_GAP = 0.15

_OFF = 2.0
"""The distance (see `InputFigures`) from which an input is off. That alone is gross only if many are."""
_MANY, _FEWEST_OF_MANY = 0.2, 5
"""How many that is, as a share of the inputs and as a number."""
_OFF_WHILE_FAILING = 2.5
"""The distance from which one input is gross, if the episodes also end early."""
_FAR_OFF = 10.0
"""The distance from which one input is gross in any case. A command's range may have been widened several times."""
_EARLY_END = 0.6
"""The share of their expected length under which episodes end early."""
_FEWEST_STEPS = 100
"""Of a longer episode. Any policy's inputs look as they should for a while after a reset."""
_EARLY_IN_RUN = 0.25
"""Without curves, the share of a run before which a checkpoint may not have learnt anything yet."""
_MOST_NAMED = 5


@dataclass(frozen=True)
class Played:
    """What one checkpoint did under its run's own settings.

    Attributes:
        checkpoint, iteration: As in `CheckpointInfo`.
        step_dt, time_limit: The played env's `step_dt` and `max_episode_length`. The limit need not be the run's.
        differences: As in `Setup`. A reward that is not the run's is not compared.
        inputs: What the worker measured, if it did.
    """

    checkpoint: str
    iteration: int | None
    contract: Contract
    scores: ScoresJson
    step_dt: float | None
    time_limit: int | None
    differences: Sequence[Mapping[str, Any]] = ()
    inputs: InputFigures = field(default_factory=InputFigures)

    @classmethod
    def of(cls, evaluation: Evaluation, inputs: InputFigures | None = None) -> Played:
        subject, episodes = evaluation.subject, evaluation.episodes
        # An episode that was cut off is judged by the part that was played, which `Scores` would not give.
        scores = scores_json(Episodes(episodes.columns | {"finished": episodes["length"] > 0}, episodes.terms))
        world = evaluation.setup.step_dt, evaluation.setup.time_limit, evaluation.setup.differences
        return cls(subject.checkpoint, subject.iteration, evaluation.contract, scores, *world, inputs or InputFigures())


def check_evaluations(evaluations: Sequence[Evaluation], inputs: InputFigures | None = None) -> list[TrainingCheck]:
    """Check those that were played under their run's own settings. Of a sweep, only the unperturbed episodes count.

    Args:
        evaluations: Each of one checkpoint.
        inputs: If there is only one, what the worker measured as it played.
    """
    reasons, played = {}, []
    for index, evaluation in enumerate(evaluations):
        control = condition_rows(evaluation.episodes).get(CONTROL)
        if evaluation.setup.unlike_training:
            reasons[index] = evaluation.setup.unlike_training
        elif evaluation.contract.commands:
            reasons[index] = "Its velocity commands were held, and training drew them at random."
        elif control is None:
            reasons[index] = "It was played under perturbations."
        else:
            unperturbed = replace(evaluation, episodes=evaluation.episodes.take(control))
            played.append(Played.of(unperturbed, inputs if control.all() else None))
    checks = iter(check_training(played))
    return [TrainingCheck(reason=reasons[at]) if at in reasons else next(checks) for at in range(len(evaluations))]


def check_training(played: Sequence[Played]) -> list[TrainingCheck]:
    """Hold each checkpoint against what its training left. Each run's files are read once."""
    references: dict[tuple[Run, float | None, int | None], Reference] = {}
    checks = []
    for checkpoint in played:
        key = run_of(checkpoint.checkpoint), checkpoint.step_dt, checkpoint.time_limit
        if key not in references:
            references[key] = Reference(TrainingCurves(key[0]), checkpoint.step_dt, checkpoint.time_limit)
        checks.append(_check(references[key], checkpoint))
    return checks


def overall_check(checks: Sequence[TrainingCheck]) -> TrainingCheck:
    """The check of a ranking, from its checkpoints' with the best first. It "disagrees" if some do and none agrees.

    An untrained checkpoint never "agrees", so it cannot vouch for a run whose trained ones all fail.
    """
    for status in ("agrees", "disagrees", "unchecked"):
        for check in checks:
            if check.status == status:
                return check
    return TrainingCheck(reason="No checkpoint was played.")


def _check(reference: Reference, played: Played) -> TrainingCheck:
    """A collapse soon after a checkpoint excuses bad play. If it plays as well as before that, it agrees."""
    comparison = _Comparison(reference, played, looks_ahead=True)
    if comparison.is_trained is False:
        before = _Comparison(reference, played, looks_ahead=False).check()
        if before.status == "agrees":
            return before
    return comparison.check()


class _Comparison:
    """One checkpoint's figures beside training's. Each `_compare_*` adds to the lists from which `check` decides.

    Args:
        looks_ahead: Whether the curves count up to where they have caught up with the checkpoint, or only up to it.

    Attributes:
        is_trained: As `Reference.is_trained` says.
    """

    def __init__(self, reference: Reference, played: Played, looks_ahead: bool) -> None:
        self._reference, self._played, self._scores = reference, played, played.scores
        self._findings: list[TrainingFinding] = []
        self._compared: list[str] = []
        self._doubts: list[str] = []

        contract = played.contract
        self._horizon = min(played.time_limit or math.inf, contract.benchmark_steps / contract.episodes_per_env)
        self._limit = reference.time_limit or self._horizon
        self._length = estimate_in(played.scores, "mean_length")
        if played.scores["unfinished"] == played.scores["episodes"]:
            self._length = Estimate(self._horizon, self._horizon, self._horizon)
        number = played.inputs.iteration if played.iteration is None else played.iteration
        self._x = reference.place_of(Path(played.checkpoint), number)
        self._terrain_share = 1.0 if self._x is None else reference.terrain_share(self._x)
        self._lag = self._lasted if looks_ahead else 0
        self._logged_length = self._level(reference.length)
        self.is_trained = None if self._x is None else reference.is_trained(self._x, self._lag)

    def check(self) -> TrainingCheck:
        reference, x, is_trained = self._reference, self._x, self.is_trained
        if is_trained is False:
            return TrainingCheck(reason="Training did badly at this checkpoint too, so playing it shows nothing.")
        if is_trained is None and x is not None and not reference.has_settled(x):
            return TrainingCheck(reason="Training had seen too few whole episodes by this checkpoint.")

        if not self._earns_as_much():
            self._compare_length()
            self._compare_failure()
            self._compare_return()
            self._compare_terms()
            self._compare_inputs()
        elif self._played.contract.success_terms:  # A failure late in an episode may cost next to no reward.
            self._compare_failure()
            if self._findings:
                self._compare_inputs()

        if self._findings and x is not None and not reference.is_at_last_stage(x):
            reason = "It plays unlike in training, but at a later stage of the curriculum than it had learnt."
        elif self._findings:
            return TrainingCheck("disagrees", self._findings, self._compared)
        elif self._doubts:
            reason = self._doubts[0]
        elif not self._compared:
            reason = self._why_nothing_compared()
        elif is_trained is None and x is not None and reference.share_of_run(x) < _EARLY_IN_RUN:
            reason = "It is from early in its run, and no curves show that it had learnt anything by then."
        else:
            return TrainingCheck("agrees", [], self._compared)
        return TrainingCheck("unchecked", [], self._compared, reason)

    def _earns_as_much(self) -> bool:
        """Whether the return is as good as training's. That settles it, unless a quick end has cut its losses."""
        if not (returns := self._returns()):
            return False
        logged, played = returns
        if played.value < 0 and self._lasted < _GROSS * self._expected_length and self._lasting_is_good:
            return False
        if played.value < logged - _MILD / 2 * min(self._scale(logged), self._reference.gain or math.inf):
            return False
        self._compared.append("return")
        return True

    def _compare_length(self) -> None:
        logged, played = self._logged_length, self._length
        if logged is None or played is None or not self._lasting_is_good:
            return
        expected = self._expected_length
        lasting = (self._terrain_share * logged - played.value) / max(1, self._limit - played.value)
        if played.high < _GROSS * expected and self._is_beyond_chance(lasting):
            cut = f" of the {self._horizon:,.0f} that were played" if self._horizon < self._limit else ""
            message = f"Episodes lasted {logged:,.0f} steps in training, and last {played.value:,.0f}{cut} here."
            self._findings.append(TrainingFinding("episode_length", "episode length", logged, played.value, message))
        elif played.value < (1 - _MILD) * min(self._terrain_share * logged, self._horizon):
            self._doubts.append("Its episodes are shorter than in training, but not by enough to be sure of a fault.")
        elif _GROSS * expected <= self._reference.untrained_length:  # An untrained policy would have passed.
            return
        self._compared.append("episode length")

    def _compare_failure(self) -> None:
        """Compare the share of the commonest failure. Cutting episodes off can only have lowered it."""
        failure = self._scores["leading_failure"]
        if failure is None or self._x is None:
            return
        name = failure["outcome"]
        # An episode that was cut off may be named after the time limit, which is a failure where there is a goal.
        is_early_end = self._lasted < self._horizon and "time" not in name and self._lasting_is_good
        logged = self._reference.outcome_share(name, self._x, self._lag)
        played = estimate_in(self._scores["outcome_rates"], name)
        if logged is None or played is None or not (is_early_end or self._returns()):
            return
        # Failing in another way than in training is not failing more, so what other failures lost is allowed for.
        others = self._reference.outcomes - {name, *self._played.contract.success_terms}
        displaced = sum(self._share_lost(other) for other in others if "time" not in other)
        expected = logged + displaced + 1 - self._terrain_share
        if played.low - expected > _GROSS_RISE:
            shares = f"{units.percent(logged)} of episodes in training, and {units.percent(played.value)} here"
            self._findings.append(TrainingFinding("outcome", name, logged, played.value, f"{name} ended {shares}."))
            self._compared.append("outcomes")
        elif played.value - expected > _MILD:
            self._doubts.append("It fails more often than in training, but not by enough to be sure of a fault.")

    def _share_lost(self, outcome: str) -> float:
        """By how much an outcome's share of the episodes is lower than in training."""
        logged = None if self._x is None else self._reference.outcome_share(outcome, self._x, self._lag)
        return max(0.0, (logged or 0.0) - self._scores["outcomes"].get(outcome, 0) / self._scores["episodes"])

    def _compare_return(self) -> None:
        if not (returns := self._returns()):
            return
        logged, played = returns
        self._compared.append("return")
        scale = self._scale(logged)
        # A return may be all or nothing. Luck with a few episodes then explains the loss of all, but no more than that.
        allowed = 1 - _GROSS * self._terrain_share if self._findings or self._is_beyond_chance(0.5) else 1 + _MILD
        if played.high < logged - allowed * scale:
            message = f"The return was {units.number(logged)} in training, and is {units.number(played.value)} here."
            self._findings.append(TrainingFinding("return", "return", logged, played.value, message))
        elif played.value < logged - _MILD * scale:
            self._doubts.append("Its return is lower than in training, but not by enough to be sure of a fault.")

    def _compare_terms(self) -> None:
        """Name the terms that lost half of their size, a step at a time since an early end shrinks them all."""
        if not (self._length and self._length.value and self._logged_length):
            return
        sums: dict[str, tuple[float, Estimate]] = {}
        for name, series in self._reference.reward_terms.items():
            logged, played = self._level(series), estimate_in(self._scores.get("reward_terms", {}), name)
            if logged is not None and played and self._has_trained_reward(name):
                sums[name] = logged, played
        steps, logged_steps = self._length.value, self._logged_length
        whole = sum(abs(logged) for logged, _ in sums.values()) / logged_steps
        losses, likely_losses = {}, []
        for name, (logged, played) in sums.items():
            likely_losses.append(logged / logged_steps - played.value / steps)
            if (loss := logged / logged_steps - played.high / steps) > _GROSS * abs(logged) / logged_steps:
                losses[name] = loss

        is_gross = False
        if sums and self._terrain_share == 1 and self._has_trained_reward():
            if self._is_whole:
                is_gross = self._is_beyond_chance(0.5) and any(loss > _MILD * whole for loss in losses.values())
            elif self._horizon < self._limit:
                # Part of an episode is no fair sample, but a penalty can only grow in the rest of it.
                allowed = _GROSS * max(whole * logged_steps, self._reference.gain)
                is_gross = any(
                    logged <= 0 and played.high < logged * self._lengthening - allowed
                    for logged, played in sums.values()
                )
            if sum(likely_losses) > _GROSS * whole:
                self._doubts.append("It earns less a step than in training, but too little was played to be sure.")
        if sums and (self._is_whole or is_gross or self._findings):
            self._compared.append("reward terms")
        if is_gross or self._findings:
            for name in sorted(losses, key=losses.__getitem__, reverse=True)[:_MOST_NAMED]:
                if losses[name] > _NEGLIGIBLE * whole:
                    logged, played = sums[name]
                    self._findings.append(_term_finding(name, logged / logged_steps, played.value / steps))

    def _compare_inputs(self) -> None:
        inputs = self._played.inputs
        if not inputs.names or inputs.envs < 2:
            return
        distance = np.array(inputs.distance)
        # The normaliser counted whole episodes, and half of an input's variance may well lie in their first part.
        allowed = max(_OFF, math.sqrt(self._limit / self._horizon / 2))
        off, many = np.sum(distance >= allowed), max(_FEWEST_OF_MANY, _MANY * len(distance))
        ends_early = self._lasting_is_good and self._lasted < _EARLY_END * self._expected_length
        is_gross = self._terrain_share >= 0.5 and (
            off >= many
            or distance.max() >= max(_FAR_OFF, allowed)
            or (ends_early and distance.max() >= _OFF_WHILE_FAILING)
        )
        if is_gross or self._findings:
            furthest = np.argsort(-distance, kind="stable")[:_MOST_NAMED]
            self._findings += [_input_finding(inputs, index) for index in furthest if distance[index] >= _OFF]
        elif ends_early:
            self._doubts.append("Its episodes end early, and nothing shows whether they did so in training.")
        elif off > many / 2:
            self._doubts.append("Some of its inputs are unlike training's, but too few to be sure of a fault.")
        elif self._horizon < min(_FEWEST_STEPS, self._limit) or self._terrain_share < 0.5:
            return
        self._compared.append(f"inputs, with the normaliser of {inputs.normaliser}")

    def _why_nothing_compared(self) -> str:
        reference = self._reference
        if not (reference.length or reference.reward or self._played.inputs.names):
            return "The run left no training curves and no normaliser to compare with."
        if self._x is None:
            return "Nothing shows where on the run's curves this checkpoint lies."
        if not self._is_whole:
            return "Too little of each episode was played to compare it with training."
        return "Nothing that training left can be compared with these episodes."

    def _returns(self) -> tuple[float, Estimate] | None:
        """Training's return and the played one, if they are of the same reward and the same length of episode."""
        logged, played = self._level(self._reference.reward), estimate_in(self._scores, "mean_return")
        if logged is None or played is None or not self._is_whole or not self._has_trained_reward():
            return None
        return min(logged, logged * self._lengthening), played

    def _is_beyond_chance(self, good_share: float) -> bool:
        """Whether so many envs played that some would have had a good episode, were this share of episodes good."""
        envs = self._scores["episodes"] / self._played.contract.episodes_per_env
        return bool((1 - min(1.0, max(0.0, good_share))) ** envs < _BY_CHANCE)

    def _scale(self, logged_return: float) -> float:
        return max(abs(logged_return), self._reference.gain)

    def _level(self, series: TagSeries | None) -> float | None:
        return None if self._x is None else self._reference.level(series, self._x, self._lag)

    def _has_trained_reward(self, term: str | None = None) -> bool:
        """Whether the task's reward, or this one term of it, is the run's. A direct task has no section for it."""
        for difference in self._played.differences:
            section, *rest = difference["key"].removeprefix("env.").split(".")
            if section == "rewards" and term and rest:
                if rest[0] == term:
                    return False
            elif "rew" in section or section.endswith("_weight"):
                return False
        return True

    @property
    def _lasted(self) -> float:
        return self._length.value if self._length else self._horizon

    @property
    def _expected_length(self) -> float:
        """The least that training's episodes could have averaged, had they been cut off and spread as these were."""
        return (self._logged_length or self._limit) * min(1, self._horizon / self._limit) * self._terrain_share

    @property
    def _lengthening(self) -> float:
        """How many times longer than in training the episodes last, where that is good. Their costs grow with it."""
        return max(1.0, self._lasted / self._logged_length) if self._logged_length and self._lasting_is_good else 1.0

    @property
    def _is_whole(self) -> bool:
        """Whether the episodes could last as long as training's, and no longer."""
        return self._horizon >= self._limit - 1 and (self._played.time_limit or 0) <= self._limit + 1

    @property
    def _lasting_is_good(self) -> bool:
        """It is not where there is a goal: training shortened the episodes, or most succeed before the limit."""
        if self._logged_length and self._logged_length < (1 - _MILD) * self._reference.untrained_length:
            return False
        rate, earned = estimate_in(self._scores, "success_rate"), estimate_in(self._scores, "mean_return")
        if not (self._logged_length or rate) and "terminated" in self._scores["outcomes"]:
            return earned is None or earned.value >= 0  # That end may be a goal, if each step until then costs.
        return rate is None or rate.value <= 0.5 or self._lasted >= rate.value * self._horizon


def _term_finding(name: str, trained: float, played: float) -> TrainingFinding:
    before, now = units.number(trained), units.number(played)
    message = f"The reward term {name} gave {before} a step in training, and gives {now} here."
    return TrainingFinding("reward_term", name, trained, played, message)


def _input_finding(inputs: InputFigures, index: int) -> TrainingFinding:
    name, trained, played = inputs.names[index], inputs.trained_mean[index], inputs.played_mean[index]
    message = (
        f"The input {name} was {trained:.3g} +/- {inputs.trained_spread[index]:.2g} in training, and is "
        f"{played:.3g} +/- {inputs.played_spread[index]:.2g} here: {inputs.distance[index]:,.1f} times as far out."
    )
    return TrainingFinding("input", name, trained, played, message)


def disagreements(ranking: Ranking) -> list[str]:
    """Each contradiction in a sentence. Only the leading checkpoint's run is looked at: rewards differ between runs."""
    leader = ranking.candidates[0]
    curves = TrainingCurves(run_of(leader.checkpoint))
    progress = curves.progress
    if progress.unit != "iteration" or ranking.contract.commands:
        return []
    sentences = []
    if progress.reward is not None:
        sentences += _favourite(ranking, curves, progress.reward)
        finite = progress.reward.y[np.isfinite(progress.reward.y)]
        spread = float(np.ptp(finite)) if finite.size else 0.0
        logged, tested = _near(curves, progress.reward, leader), estimate_in(leader.scores, "mean_return")
        allowed = _MILD * max(spread, abs(tested.value) if tested else 0.0)
        if logged is not None and tested and _gap(curves, progress.reward, leader, tested) > allowed:
            sentences.append(
                f"Training logged a return of {units.number(logged)} at iteration {leader.iteration}, "
                f"and that checkpoint's evaluation gives {units.number(tested.value)}."
            )
    shares = []
    for outcome, series in progress.shares.items():
        logged, tested = _near(curves, series, leader), _share(leader, outcome, ranking)
        if logged is not None and tested and _gap(curves, series, leader, tested) > _SHARE_GAP:
            shares.append(
                f"Training logged {outcome} for {units.percent(logged)} of episodes at iteration {leader.iteration}, "
                f"and that checkpoint's evaluation gives {units.percent(tested.value)}."
            )
    return sentences + (shares[:1] if len(progress.shares) == 2 else shares)  # Of two outcomes, each mirrors the other.


def _gap(curves: TrainingCurves, series: TagSeries, candidate: Candidate, tested: Estimate) -> float:
    """The closest that the curve comes to the evaluation's interval, from the checkpoint's iteration on."""
    length = estimate_in(candidate.scores, "mean_length")
    lag = curves.lag(length.value) if length else 0
    logged = [value for later in range(lag + 1) if (value := _near(curves, series, candidate, later)) is not None]
    return min(max(tested.low - value, value - tested.high) for value in logged)


def _favourite(ranking: Ranking, curves: TrainingCurves, reward: TagSeries) -> list[str]:
    """Whether choosing by the reward curve would have been a mistake."""
    own = [candidate for candidate in ranking.candidates if run_of(candidate.checkpoint) == curves.run]
    logged = [(value, candidate) for candidate in own if (value := _near(curves, reward, candidate)) is not None]
    if ranking.pick is None or not logged:
        return []
    favourite = max(logged, key=lambda pair: pair[0])[1]
    if favourite.standing not in ("behind", "ruled_out"):
        return []
    verdict = favourite.reason or f"is clearly behind in {ranking.metric}"
    return [f"The reward curve is highest at iteration {favourite.iteration}, but that checkpoint {verdict}."]


def _share(candidate: Candidate, outcome: str, ranking: Ranking) -> Estimate | None:
    """An outcome that never occurred has a fraction of 0, provided that episodes ended and the task has such a term."""
    rates = candidate.scores["outcome_rates"]
    if outcome in rates:
        return Estimate.from_json(rates[outcome])
    is_known = outcome in ranking.contract.success_terms or any(
        outcome in one.scores["outcomes"] for one in ranking.candidates
    )
    return wilson(0, candidate.episodes) if is_known and candidate.estimate else None


def _near(curves: TrainingCurves, series: TagSeries, candidate: Candidate, later: int = 0) -> float | None:
    if candidate.iteration is None:
        return None
    end = curves.place(candidate.iteration) + later
    values = series.y[(series.x <= end) & (series.x > end - WINDOW)]
    return float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else None
