"""Finding a run's stage and winding a curriculum to it, on a stand-in env. `tests/real` does so on the simulators."""

import json
import re
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace

import pytest
import torch

from stepgauge.base.errors import InputError, Refusal
from stepgauge.evaluation.curriculum import find_stage, freeze, pinned, stage_label
from stepgauge.results.stage import is_trained_stage, parse_curriculum, stage_heading
from stepgauge.sims.abilities import Stage
from stepgauge.sims.managed.curriculum import set_stage
from stepgauge.sims.overrides import apply_overrides, parse_overrides
from support.curriculum_terms import COMMAND, REWARD, narrow_then_widen, passes, widen, wider
from support.event_files import write_events, write_params
from support.scripted import checkpoint

RANGES = f"commands.{COMMAND}.ranges"


@dataclass
class Ranges:
    lin_vel_x: tuple = (-0.1, 0.1)
    lin_vel_y: tuple = (-0.1, 0.1)


@dataclass
class Command:
    ranges: Ranges
    limits: Ranges = field(default_factory=lambda: Ranges((-1.0, 1.0), (-0.6, 0.6)))


class Task:
    """What curriculum terms see of a manager-based env."""

    num_envs, device, max_episode_length, max_episode_length_s = 2, "cpu", 50, 1.0

    def __init__(self, terms, overrides):
        ranges = Ranges((-1.0, 1.0), (-1.0, 1.0)) if narrow_then_widen in terms.values() else Ranges()
        self.command = Command(ranges)
        self.settings = {"commands": {COMMAND: self.command}}
        apply_overrides(self.settings, parse_overrides(overrides), "env")
        self.cfg = self.scene = SimpleNamespace()
        self.episode_length_buf = torch.zeros(2, dtype=torch.long)
        self.termination_manager = SimpleNamespace(cfg={}, time_outs=torch.zeros(2, dtype=torch.bool))
        self.command_manager = SimpleNamespace(
            cfg=self.settings["commands"], get_term=lambda name: SimpleNamespace(cfg=self.command)
        )
        self.reward_manager = SimpleNamespace(
            cfg={}, _episode_sums={REWARD: torch.zeros(2)}, get_term_cfg=lambda name: SimpleNamespace(weight=1.5)
        )
        configs = [SimpleNamespace(func=term, params={}) for term in terms.values()]
        self.curriculum_manager = SimpleNamespace(_term_names=list(terms), _term_cfgs=configs)

    def freeze_at(self, stage, overrides):
        return set_stage(self, stage, overrides)


def frozen(checkpoints, asked="trained", overrides=(), planned=False, **terms):
    terms = terms or {"speed": widen}
    stage = find_stage(parse_curriculum(asked), checkpoints, planned)
    stage = Stage(**json.loads(json.dumps(asdict(stage))))
    env = Task(terms, overrides)
    applied = freeze(env, stage, overrides, lambda words: Task(terms, words).settings)
    stored = asdict(stage), {term.name: asdict(term) for term in applied}
    return SimpleNamespace(
        env=env,
        ranges=pytest.approx([*env.command.ranges.lin_vel_x, *env.command.ranges.lin_vel_y], abs=1e-6),
        heading=stage_heading(*stored).removeprefix("Curriculum, frozen at "),
        is_trained=is_trained_stage(*stored),
        label=stage_label(stage, applied),
        pinned=pinned(asked, stage, applied),
    )


@pytest.fixture
def run(tmp_path):
    def make(speed=None, name="run", iteration=9, curves=None, agent=None):
        folder = write_params(tmp_path / name, agent={"num_steps_per_env": 24} if agent is None else agent)
        if speed or curves:
            write_events(folder, curves or {"Curriculum/speed": dict(enumerate(speed))})
        return [checkpoint(folder / f"model_{iteration}.pt", 0.5)]

    return make


def late(env, env_ids):
    return 2.0 if env.common_step_counter > 200 else 1.0


def to_limits(env, env_ids):
    command = env.command_manager.get_term(COMMAND).cfg
    if passes(env, env_ids):
        command.ranges.lin_vel_x = wider(command.ranges.lin_vel_x, command.limits.lin_vel_x)
        command.ranges.lin_vel_y = wider(command.ranges.lin_vel_y, command.limits.lin_vel_y)
    return command.ranges.lin_vel_x[1]


class TestWinding:
    @pytest.mark.parametrize(
        ("term", "level", "sideways"),
        [(widen, 1.0, 0.6), (widen, 0.4, 0.4), (widen, 0.1, 0.1), (narrow_then_widen, 0.7, 0.7)],
    )
    def test_logged_and_unlogged_ranges_are_where_training_left_them(self, run, term, level, sideways):
        test = frozen(run([0.1, level, level]), speed=term)
        assert test.ranges == [-level, level, -sideways, sideways]
        assert (test.heading, test.is_trained) == ("the stage that training reached", True)
        assert test.env.reward_manager._episode_sums[REWARD].tolist() == [0, 0]

    def test_a_range_that_grows_on_after_the_logged_end_has_stopped(self, run):
        test = frozen(run([1.0, 1.0]), overrides=[f"commands.{COMMAND}.limits.lin_vel_x=[-2,1]"], speed=to_limits)
        assert test.ranges == [-2, 1, -0.6, 0.6]

    @pytest.mark.parametrize("term", [widen, narrow_then_widen])
    def test_an_override_wins_for_its_own_range_alone(self, run, term):
        test = frozen(run([0.5, 0.5]), overrides=[f"{RANGES}.lin_vel_x=[0,0.3]"], speed=term)
        assert (test.ranges, test.is_trained) == ([0, 0.3, -0.5, 0.5], False)
        assert test.heading.endswith("lin_vel_x overridden")

    def test_a_run_that_was_trained_with_the_override_is_not_refused(self, run):
        test = frozen(run([2.0, 2.0]), overrides=[f"{RANGES}.lin_vel_x=[-2,2]"], speed=narrow_then_widen)
        assert (test.ranges, test.is_trained) == ([-2, 2, -1, 1], True)

    def test_a_term_that_waits_for_a_warm_up_and_three_passes(self, run):
        def patient(env, env_ids):
            env.passed = vars(env).get("passed", 0) + bool(env.common_step_counter > 10**5 and passes(env, env_ids))
            return widen(env, env_ids) if env.passed and env.passed % 3 == 0 else env.command.ranges.lin_vel_x[1]

        assert frozen(run([0.3, 0.3]), speed=patient).ranges == [-0.3, 0.3, -0.3, 0.3]

    def test_a_level_that_falls_and_is_logged_beside_a_measurement(self, run):
        def assist(env, env_ids):
            env.force = max(vars(env).get("force", 50) - 10 * int(passes(env, env_ids)), 0)
            return {"force": env.force, "error": 0.0}

        def curves(force):
            errors = {step: 0.3 + 0.1 * (step % 2) for step in range(20)}
            return {"Curriculum/assist/force": {0: 50, 18: force, 19: force}, "Curriculum/assist/error": errors}

        runs = [*run(iteration=19, curves=curves(40)), *run(name="b", iteration=19, curves=curves(20))]
        test = frozen(runs, assist=assist)
        assert (test.env.force, test.pinned) == (20, "assist/force=20")

    def test_with_no_curve_it_is_at_its_last_stage(self, run):
        test = frozen(run())
        assert (test.ranges, test.is_trained) == ([-1, 1, -0.6, 0.6], False)
        assert test.heading.startswith("its last stage")

    def test_a_term_that_starts_at_its_limit_is_at_its_last_stage(self, run):
        limits = [f"commands.{COMMAND}.limits.lin_vel_{axis}=[-0.1,0.1]" for axis in "xy"]
        assert frozen(run(), overrides=limits, speed=to_limits).ranges == [-0.1, 0.1, -0.1, 0.1]

    def test_the_start_is_as_the_term_sets_it(self, run):
        assert frozen(run([1.0]), "start", speed=narrow_then_widen).ranges == [-0.1, 0.1, -0.1, 0.1]

    def test_automates_plugs_start_outside_their_sockets(self):
        env = Task({}, [])
        env.cfg_task, env.curriculum_height_bound = SimpleNamespace(if_sbc=True), torch.tensor([[-0.01, 0.02]])
        (term,) = set_stage(env, Stage("trained", 10), [])
        assert (env.curr_max_disp.item(), env.cfg_task.if_sbc, term.source) == (pytest.approx(0.02), False, "last")


class TestReadingTheLog:
    def test_a_mean_of_two_levels_is_the_later_one(self, run):
        checkpoints = run([0.3, 0.3, 0.32])
        test = frozen(checkpoints)
        assert test.ranges == [-0.4, 0.4, -0.4, 0.4]
        assert frozen(checkpoints, test.pinned).is_trained

    def test_what_was_logged_after_the_last_checkpoint_does_not_count(self, run):
        assert frozen(run([0.1, 0.2, 0.3, 0.9], iteration=2)).label == "speed at 0.3"

    def test_a_step_count_takes_the_level_of_that_time(self, run):
        test = frozen(run([0.1, 0.2, 0.3, 0.9], iteration=3), 48)
        assert (test.label, test.is_trained) == ("speed at 0.2", False)

    @pytest.mark.parametrize("prefix", ["Episode/", "Info / "])
    def test_other_libraries_tags(self, run, prefix):
        assert frozen(run(curves={f"{prefix}Curriculum/speed": {0: 0.1, 9: 0.5}})).label == "speed at 0.5"

    @pytest.mark.parametrize("levels", [(0.3, 0.8), (0.8, 0.3)])
    @pytest.mark.parametrize("iteration", [9, 99])
    def test_several_runs_meet_the_furthest_level(self, run, levels, iteration):
        runs = [*run([levels[0]] * 2), *run([levels[1]] * 2, "b", iteration)]
        assert frozen(runs).label == "speed at 0.8"

    def test_a_watched_run_is_tested_where_it_is_heading_until_it_has_ended(self, run):
        agent = {"num_steps_per_env": 24, "max_iterations": 100}
        test = frozen(run([0.2, 0.2], agent=agent), planned=True, speed=widen, late=late)
        assert (test.label, test.is_trained) == ("step 2400, speed at 1", False)
        assert test.heading == "the stage that training is to reach (step 2,400), but with speed at its last stage"
        assert frozen(run([0.2, 0.2], "ended", 99, agent=agent), planned=True).label == "speed at 0.2"

    def test_a_resume_counts_its_steps_afresh(self, run):
        logged = {tag: dict.fromkeys(range(100, 105), 1.0) for tag in ("Curriculum/late", "Perf/total_fps")}
        assert frozen(run(iteration=104, curves=logged), late=late).label == "step 120"

    def test_a_log_may_be_an_episode_behind_the_step_counter(self, run):
        assert frozen(run(curves={"Curriculum/late": {8: 1.0, 9: 1.0}}), late=late).label == "step 240"


class TestRefusals:
    def refusal(self, checkpoints, problem, **terms):
        """The values of `--curriculum` that a refusal offers, each of which has been tried."""
        with pytest.raises(Refusal, match=problem) as refused:
            frozen(checkpoints, **terms)
        choices = re.findall(r"--curriculum (\S+)", refused.value.fix)
        for choice in choices:
            frozen(checkpoints, choice.replace("STEPS", "100"), **terms)
        return choices

    @pytest.mark.parametrize(("logged", "nearest"), [(1.5, "1"), (0.33, "0.3"), (0.05, "0.1")])
    def test_a_level_that_the_task_does_not_have(self, run, logged, nearest):
        choices = self.refusal(run([logged] * 2), f"logged {logged} for Curriculum/speed")
        assert choices == [f"speed={nearest}", "last", "start"]

    def test_a_step_counter_that_cannot_be_known(self, run):
        checkpoints = run([0.5, 0.5], agent={"seed": 1})
        assert self.refusal(checkpoints, "does not record", speed=widen, late=late)[0] == "STEPS,speed=0.5"
        assert frozen(checkpoints).label == "speed at 0.5"

    def test_a_schedule_that_is_not_the_logged_one(self, run):
        checkpoints = run(iteration=99, curves={"Curriculum/late": {98: 1.0, 99: 1.0}})
        assert self.refusal(checkpoints, "logged 1 for Curriculum/late at step 2,400", late=late)[0] == "2400"

    def test_a_term_that_follows_something_else(self, run):
        assert self.refusal(run(), "does not move", height=lambda env, env_ids: 0.5) == ["height=0.5", "start"]

    def test_a_term_without_a_last_stage(self, run, monkeypatch):
        monkeypatch.setattr("stepgauge.sims.managed.winding._MOST_CALLS", 20)

        def endless(env, env_ids):
            return widen(env, env_ids, forward=(-1e9, 1e9))

        assert "last" not in self.refusal(run(), "never stops", speed=endless)
        with pytest.raises(Refusal, match="still changes"):
            frozen(run(name="b"), "last", ramp=lambda env, env_ids: env.common_step_counter / 100)

    def test_a_level_for_no_term_or_beyond_its_end(self, run):
        checkpoints = run()
        with pytest.raises(InputError, match="Give a level to speed"):
            frozen(checkpoints, "sped=0.5")
        with pytest.raises(Refusal, match="asks for speed=3"):
            frozen(checkpoints, "speed=3")


class TestPinning:
    @pytest.mark.parametrize(
        ("asked", "speed", "spelt"),
        [
            ("trained", [0.7, 0.7], "240,speed=0.7"),
            ("trained", None, "240,speed=1"),
            ("speed=0.25", [1.5, 1.5], "240,speed=0.3"),
            (7200, [0.7, 0.7], "7200,speed=0.7"),
            ("last", [0.7, 0.7], "last"),
            ("start", [0.7, 0.7], "start"),
        ],
    )
    def test_a_pinned_stage_is_the_same_for_another_run(self, run, asked, speed, spelt):
        first = frozen(run(speed), asked, speed=widen, late=late)
        again = frozen(run([0.2, 0.2], "other", 500), first.pinned, speed=widen, late=late)
        assert (first.pinned, again.pinned, again.label) == (spelt, spelt, first.label)
        assert again.env.command == first.env.command

    def test_where_the_stage_makes_no_difference_it_is_plain(self, run):
        assert pinned(500, find_stage(500, run()), []) == "trained"
