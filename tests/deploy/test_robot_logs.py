"""Logs as robots write them neither blame a correct controller nor hide a wrong one."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import strategies as st

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.deploy import logs, recording
from support.properties import REFUSED, for_all, read_or_refused
from support.robot_logs import MISTAKES, REALISTIC, LeggedRobot, Style, random_style, write_csv

STATE = ("base_quat", "base_ang_vel", "command", "joint_pos", "joint_vel")


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return LeggedRobot(tmp_path_factory.mktemp("legs") / "bundle")


@pytest.fixture
def log(robot):
    return robot.run()


@pytest.fixture
def check(robot, tmp_path):
    """Verify columns as an .npz file, or as a CSV file if a format for the numbers is given."""

    def run(columns, number=None, bundle=robot.folder):
        if number:
            return stepgauge.verify(bundle, log=write_csv(tmp_path / "log.csv", columns, number))
        np.savez(tmp_path / "log.npz", **columns)
        return stepgauge.verify(bundle, log=tmp_path / "log.npz")

    return run


def outcome(found):
    """The kinds of the findings, or else the names of what was not understood, or else the verdict."""
    kinds = {finding.kind for finding in found.findings}
    return kinds or [line.partition(":")[0] for line in found.not_understood] or found.verdict


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def edited(robot, folder, change):
    """A copy of the bundle, with its manifest changed."""
    shutil.copytree(robot.folder, folder)
    manifest = yaml.safe_load((folder / "policy.yaml").read_text())
    change(manifest)
    (folder / "policy.yaml").write_text(yaml.safe_dump(manifest))
    return folder


@pytest.mark.parametrize("style", [Style(), REALISTIC], ids=["clean", "realistic"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_is_named(robot, tmp_path, mistake, style):
    found = stepgauge.verify(robot.folder, log=robot.write(tmp_path / "log.csv", mistake, style=style, steps=80))
    kind, cause = MISTAKES[mistake]
    assert outcome(found) == {kind}
    assert cause in found.findings[0].message


@pytest.mark.parametrize("seed", range(6))
def test_a_correct_controller_matches_in_any_style(robot, tmp_path, seed):
    """benchmarks/verify_error_rates.py does this a hundred times."""
    path = robot.write(tmp_path / "log.csv", style=random_style(np.random.default_rng(seed)), seed=seed, steps=80)
    found = stepgauge.verify(robot.folder, log=path)
    assert outcome(found) == "match"
    terms = [f"observation {term['name']}" for term in robot.terms if term["source"] != "clock"]
    assert {"network", "action scale", *terms} <= set(found.compared)


def test_nan_is_never_a_match(log, check):
    outputs = {"time": log["time"], "actions": log["actions"] * np.nan, "joint_targets": log["joint_targets"] * np.nan}
    assert outcome(check(outputs, "%.6f")) == ["actions and joint_targets"]
    assert check({**log, **outputs}).verdict == "inconclusive"
    assert check({**log, "actions": 0 * log["actions"]}).verdict == "inconclusive"
    rows = np.arange(150)[:, None]
    for names, is_nan in (
        (("actions", "joint_targets"), rows < 50),
        (("actions", "joint_targets", "observations"), rows > 100),
        (("actions",), rows > 100),
        (("joint_vel",), rows >= 0),
        (("base_quat",), rows == 70),
        (("time",), rows[:, 0] == 70),
    ):
        assert check({**log, **{name: np.where(is_nan, np.nan, log[name]) for name in names}}).verdict != "match"


@for_all(st.integers(0, 10**6), examples=8)
def test_any_scrap_of_a_log_gets_a_verdict_or_a_refusal(robot, check, seed):
    random = np.random.default_rng(seed)
    whole = robot.run(style=random_style(random), steps=30)
    start, length = random.integers(len(whole["actions"])), random.choice([1, 2, 3, 7, 40, 300])
    scrap = {name: values[start : start + length] for name, values in whole.items() if random.random() < 0.8}
    for values in scrap.values():
        if random.random() < 0.15:
            values[random.random(values.shape) < random.choice([0.02, 1])] = random.choice([np.nan, np.inf, 0, 1e30])
    found = read_or_refused(check, scrap)
    if found is not REFUSED and found.verdict == "match":
        assert all(np.isfinite(scrap[name]).any() for name in scrap.keys() & {"actions", "joint_targets"})


def test_columns_that_may_be_signals_are_named_and_others_are_passed_over(log, check):
    def renamed(old, new):
        return {new if name == old else name: values for name, values in log.items()}

    assert outcome(check(renamed("time", "loop_stamp"), "%.6f")) == ["loop_stamp"]
    assert outcome(check(renamed("joint_vel", "speeds"), "%.6f")) == ["speeds"]
    assert outcome(check({**log, "stifness": np.ones((150, 12))})) == ["stifness"]
    assert outcome(check({**log, "action_scale": np.float64(0.5)})) == ["action_scale"]
    for number in (None, "%.6f"):
        assert outcome(check({**without(log, "joint_pos"), "q": np.zeros((150, 35))}, number)) == ["q"]
    assert outcome(check({**log, "time": np.zeros(150)})) == ["time"]
    assert outcome(check({**log, "time": np.arange(150)})) == ["time"]
    found = check({**log, "battery": np.ones(150), "motor_temp": np.ones((150, 12)), "imu_acc": log["command"]}, "%.6f")
    assert (found.verdict, found.unchecked[0]) == ("match", "The log's other columns: battery, motor_temp and imu_acc.")


def test_customary_names_hide_no_mistake(robot, log, check, tmp_path):
    assert outcome(check({**without(log, "time"), "timestamp": log["time"] / 2}, "%.6f")) == {"control_rate"}
    path = robot.write(tmp_path / "q.csv", "observation_scale", style=Style(customary_names=True))
    assert outcome(stepgauge.verify(robot.folder, log=path)) == {"observation_scale"}


@pytest.mark.parametrize("has_time", [True, False])
def test_one_dropped_row_is_no_mistake(log, check, has_time):
    columns = log if has_time else without(log, "time")
    found = check({name: np.delete(values, 75, axis=0) for name, values in columns.items()})
    assert found.verdict == "match"
    assert any("missing in 1 place" in line for line in found.unchecked)


def test_a_robot_that_stands_still_is_not_blamed_for_its_rounding(robot, check):
    log = robot.run(style=Style(dropped=0.05, has_time=False), pace=0.02)
    assert outcome(check(log, "%.2f")) == "match"


def test_a_term_that_is_left_at_zero(log, check):
    log["observations"][:, 63:99] = 0
    assert "the scale is 0 times" in check(without(log, "actions", "joint_targets")).findings[0].message


def test_a_robot_that_tumbles_is_not_taken_to_be_in_degrees(robot, check):
    log = robot.run(spin=30.0)
    assert np.abs(log["base_ang_vel"]).max() > 30
    assert outcome(check(log)) == "match"
    log["joint_pos"][100:] *= 40
    assert not any("degrees" in line for line in check(log).checked)


def test_steps_that_the_controller_is_late_for_are_not_dropped_rows(log, check):
    stalling = np.cumsum(np.where(np.arange(150) % 5, 0.02, 0.04))
    assert outcome(check({**log, "time": stalling})) == {"control_rate"}


def test_a_log_of_every_other_step_is_inconclusive(log, check):
    assert outcome(check({name: values[::2] for name, values in log.items()}))[0] == "time"


def test_rows_at_the_motors_rate(robot, log, check):
    repeated = {**{name: values.repeat(10, axis=0) for name, values in log.items()}, "time": 0.002 * np.arange(1500)}
    assert outcome(check(repeated)) == "match"
    assert outcome(check({**repeated, "time": 0.001 * np.arange(1500)})) == {"control_rate"}
    late = {**repeated, **{name: np.roll(repeated[name], -10, axis=0) for name in STATE}}
    assert "one step late" in check({name: values[:-10] for name, values in late.items()}).findings[0].message
    repeated["joint_targets"][708, 3] += 1
    assert outcome(check(repeated)) == ["joint_targets"]


@pytest.mark.parametrize(("mistakes", "right"), [((), "match"), (("observation_scale",), {"observation_scale"})])
def test_a_logger_that_keeps_its_own_pace(robot, check, mistakes, right):
    fast = robot.run(*mistakes, style=Style(rows_per_step=10, latency=2), steps=100)
    for every in (3, 7):
        assert outcome(check({name: values[1::every] for name, values in fast.items()})) == right
    is_step = (np.arange(1000) % 10 == 2)[:, None]
    sparse = {name: np.where(is_step, fast[name], np.nan) for name in ("observations", "actions")}
    assert outcome(check({**fast, **sparse})) == right


def test_the_state_alone_shows_the_network_s_inputs(tmp_path, check):
    robot = LeggedRobot(tmp_path / "plain", changes={"gait": {"stops_below": 99.0}})
    zeros = {"source": "constant", "scale": [0.0, 0.0], "stops_below": None}
    steady = edited(robot, tmp_path / "steady", lambda manifest: manifest["observations"][-1].update(zeros))
    style = replace(REALISTIC, number="%.4f")
    assert "network" in check(without(robot.run(style=style), "observations"), "%.4f", steady).compared
    assert outcome(check(without(robot.run(style=style), "observations"), "%.4f", steady)) == "match"
    assert check(without(robot.run("observation_scale", style=style), "observations"), "%.4f", steady).findings


@pytest.mark.parametrize("outputs", ["zeros", "nan", "running", "observing"])
@pytest.mark.parametrize("mistakes", [(), ("action_scale",)])
def test_a_stand_up_phase_is_left_out(robot, check, outputs, mistakes):
    log = robot.run(*mistakes, style=Style(stand_up="nan" if outputs == "nan" else "zeros"))
    earlier = robot.run(seed=1, steps=40)
    for name in {"running": ("observations", "actions"), "observing": ("observations",)}.get(outputs, ()):
        log[name][:40] = earlier[name]
    found = check(log, "%.5f")
    assert outcome(found) == (set(mistakes) or "match")
    assert any(line.endswith("rows in which the policy was not running.") for line in found.unchecked)


@pytest.mark.parametrize("hold", [1, 4])
def test_the_policy_may_stop_and_start_again(robot, check, hold):
    run = robot.run(style=Style(rows_per_step=hold, stand_up="zeros"), steps=60)
    held = {name: values[-1:].repeat(30 * hold, axis=0) for name, values in run.items()}
    held["joint_targets"] = np.linspace(held["joint_targets"][0], robot.pose, 30 * hold)
    log = {name: np.concatenate([run[name], held[name]] * 2) for name in run}
    assert outcome(check({**log, "time": 0.02 / hold * np.arange(260 * hold)})) == "match"


@pytest.mark.parametrize("hold", [1, 4])
@pytest.mark.parametrize("end", [100, 150])
def test_a_policy_that_hangs_is_no_pause(robot, check, hold, end):
    log = robot.run(style=Style(rows_per_step=hold))
    for name in ("observations", "actions", "joint_targets"):
        log[name][50 * hold : end * hold] = log[name][50 * hold]
    found = check(log, "%.4f")
    assert outcome(found) == ["actions"]
    assert f"froze at row {50 * hold}, for {end - 50} steps" in found.not_understood[0]


@pytest.mark.parametrize("left_out", [(), ("observations",), ("time",)])
def test_rounded_actions_that_repeat_at_the_motors_rate_are_still_steps(tmp_path, check, left_out):
    robot = LeggedRobot(tmp_path / "still", joints=6, changes={"gait": {"column": "command", "stops_below": 99.0}})

    def standing(*mistakes):
        log = robot.run(*mistakes, style=Style(rows_per_step=4, marks_start=True), pace=0.002, spin=0)
        assert (np.diff(log["actions"][::4].round(2), axis=0) == 0).all(axis=1).sum() >= 8
        return check(without(log, "joint_torques", *left_out), "%.2f", robot.folder)

    found = standing()
    assert (found.findings, found.checked[0][:21]) == ([], "The log has 150 steps")
    if "time" not in left_out:
        assert "control_rate" in outcome(standing("control_rate"))


def test_rows_that_are_dropped_from_a_slow_step_make_no_further_step(tmp_path, check):
    robot = LeggedRobot(tmp_path / "still", joints=6, changes={"gait": {"column": "command", "stops_below": 99.0}})
    log = without(robot.run(style=Style(rows_per_step=4), pace=0.002, spin=0), "joint_torques")
    log["time_ms"] = 1000 * log.pop("time")
    is_kept = ~np.isin(np.arange(600) % 28, (12, 13, 14))
    found = check({name: values[is_kept] for name, values in log.items()}, "%.2f", robot.folder)
    assert (found.findings, found.checked[0][:21]) == ([], "The log has 150 steps")


def with_clock_ahead(robot, steps, style):
    """The log of a controller whose clock is so many steps ahead."""
    return robot.run(style=replace(style, clock_ahead=steps))


@pytest.mark.parametrize("style", [Style(marks_start=True), replace(REALISTIC, marks_start=True)])
def test_a_clock_s_phase_is_tied_to_a_marked_start(robot, check, style):
    right, from_one, swapped, late = (check(with_clock_ahead(robot, n, style), style.number) for n in (0, 1, 15, -3))
    assert (right.verdict, right.warnings, "observation gait" in right.compared) == ("match", [], True)
    assert (from_one.verdict, "first step as 1" in from_one.warnings[0]) == ("match", True)
    assert "phase is 0.5 of a period" in swapped.findings[0].message
    assert "phase is 0.1 of a period behind" in late.findings[0].message
    unmarked = check(without(with_clock_ahead(robot, 15, style), "episode_start"), style.number)
    assert (unmarked.verdict, "observation gait" in unmarked.not_compared) == ("match", True)


def test_one_wrong_step_of_a_clock_is_not_a_wrong_period(log, check):
    for age in range(3):
        log["observations"][70 + age, -2 * age - 2 :][:2] = 0
    (finding,) = check(without(log, "actions", "joint_targets")).findings
    assert "off in 1 of 150 steps, first at row 70" in finding.message


def test_a_marked_start_lets_the_state_stand_in_for_the_observations(robot, check):
    def blind(*mistakes, ahead=0, left_out=()):
        style = Style(stand_up="zeros", dropped=0.02, marks_start=True, clock_ahead=ahead)
        return check(without(robot.run(*mistakes, style=style), "observations", *left_out), "%.5f")

    for ahead in (0, 1):
        found = blind(ahead=ahead)
        assert (found.verdict, "network" in found.compared, len(found.warnings)) == ("match", True, ahead)
    assert outcome(blind("quaternion_order")) == {"quaternion_order"}
    assert outcome(blind(ahead=15)) == {"unexplained"}
    assert "episode_start" in blind(left_out=["episode_start"]).not_understood[0]
    assert any("and no joint_vel to build" in line for line in blind(left_out=["joint_vel"]).unchecked)


def test_an_order_that_rests_on_numbered_columns_says_so(robot, log, check):
    (finding,) = check({**log, "base_quat": np.roll(log["base_quat"], -1, axis=1)}, "%.6f").findings
    assert "taken to be w, x, y, z" in finding.message
    swapped = robot.run("joint_order")
    assert "taken to be leg0_hip, leg0_thigh" in check(swapped, "%.6f").findings[0].message
    assert "taken to be" not in check({**swapped, "joint_names": np.array(robot.names)}).findings[0].message


def test_nan_is_not_clipping_and_a_delay_is_counted(log, check):
    broken = {name: np.where(np.arange(150)[:, None] > 100, np.nan, log[name]) for name in ("actions", "joint_targets")}
    assert "clipping" not in outcome(check({**log, **broken}))
    early = {**log, "joint_vel": np.roll(log["joint_vel"], -3, axis=0)}
    (finding,) = check({name: values[:-3] for name, values in without(early, "joint_torques").items()}).findings
    assert "3 steps late" in finding.message


def test_an_unknown_column_is_told_its_likely_name(log, check):
    assert "act as actions" in check({**without(log, "actions"), "act": log["actions"]}, "%.6f").checked[1]
    (line,) = check({**without(log, "base_quat"), "attitude": log["base_quat"]}, "%.6f").not_understood
    assert "Rename it to base_quat if" in line


def test_a_checkpoint_is_no_config(robot, tmp_path):
    (tmp_path / "walk.pt").write_bytes(b"\x80\x02\xff")
    with pytest.raises(InputError, match="is a checkpoint"):
        stepgauge.verify(robot.folder, config=tmp_path / "walk.pt")


def test_the_sign_of_a_quaternion_is_named(tmp_path, check):
    quaternion = {"name": "imu", "source": "base_quat", "size": 4}
    robot = LeggedRobot(tmp_path / "plain", history=1)
    log = robot.run(spin=4.0)
    own = log["base_quat"]
    unique = own * np.sign(own[:, :1])
    assert (own != unique).any()

    def kinds(values, **keys):
        def change(manifest):
            manifest["observations"][:2] = [quaternion | keys, {"name": "rest", "size": 2}]

        shutil.rmtree(tmp_path / "imu", ignore_errors=True)
        observations = np.hstack([values, log["observations"][:, 4:]])
        return outcome(
            check({"base_quat": own, "observations": observations}, bundle=edited(robot, tmp_path / "imu", change))
        )

    assert kinds(own) == kinds(unique, positive_w=True) == "match"
    assert kinds(unique) == kinds(own, positive_w=True) == kinds(-own) == {"quaternion_sign"}


def test_a_log_in_degrees_is_no_mistake_unless_the_controller_mixes_them(robot, log, check):
    def in_degrees(columns, *names):
        return {**columns, **{name: np.degrees(columns[name]) for name in names}}

    found = check(in_degrees(log, "joint_pos", "joint_vel", "joint_targets", "base_ang_vel"), "%.2f")
    assert (found.verdict, "joint_pos as degrees" in found.checked[1]) == ("match", True)
    assert outcome(check(in_degrees(log, "joint_pos", "joint_vel"))) == {"units"}
    assert outcome(check(in_degrees(robot.run("gyro_in_degrees"), "base_ang_vel"))) == {"units"}
    assert outcome(check({**without(log, "joint_pos"), "joint_pos_deg": np.degrees(log["joint_pos"])})) == "match"


class TestPlausibility:
    """The controller agrees with the state that it logs, and that state is not the robot's."""

    def consistent(self, robot, log, change):
        joint_pos = change(log["joint_pos"])
        rows = np.maximum(0, np.arange(150)[:, None] - [2, 1, 0])
        observations = log["observations"].copy()
        observations[:, 27:63] = (joint_pos - robot.pose)[rows].reshape(150, -1)
        return {"joint_pos": joint_pos, "observations": observations}

    def test_joints_that_are_wired_and_logged_in_one_wrong_order(self, robot, log, check, tmp_path):
        wired = self.consistent(robot, log, lambda q: q[:, np.arange(12).reshape(4, 3).T.ravel()])
        no_limits = edited(robot, tmp_path / "old", lambda manifest: manifest["robot"].pop("joint_limits"))
        for bundle in (robot.folder, no_limits):
            (finding,) = check(wired, bundle=bundle).findings
            assert (finding.kind, "fits the joints in another order" in finding.message) == ("joint_order", True)

    def test_a_sign(self, robot, log, check):
        (finding,) = check(self.consistent(robot, log, lambda q: q * np.where(np.arange(12) == 5, -1, 1))).findings
        assert finding.message == "In the logged joint_pos, the sign is flipped for leg1_calf."

    def test_a_joint_beyond_its_limits_and_one_that_only_crouches(self, robot, log, check):
        assert outcome(check(self.consistent(robot, log, lambda q: q - 1.3 * (np.arange(12) == 2)))) == ["joint_pos"]
        assert outcome(check(self.consistent(robot, log, lambda q: q - 0.5 * (np.arange(12) % 3 == 2)))) == "match"

    def test_what_cannot_be_ruled_out_is_said(self, robot, log, check):
        found = check(self.consistent(robot, log, lambda q: np.roll(q, 3, axis=1)))
        assert (found.verdict, found.unchecked[-1][:11]) == ("match", "The wiring:")
        assert "joint order" in check(log).not_compared

    def test_an_imu_that_is_upside_down_in_the_log_too(self, robot, check):
        log = robot.run("imu_upside_down")
        w, x, y, z = log["base_quat"].T
        own = {"base_quat": np.column_stack([-x, w, z, -y]), "base_ang_vel": log["base_ang_vel"] * [1, -1, -1]}
        (finding,) = check({**log, **own}).findings
        assert (finding.kind, "upside down throughout" in finding.message) == ("imu_mounting", True)


def test_joint_names_in_an_npz_give_the_order(robot, log, check):
    backwards = {name: log[name][:, ::-1] for name in ("joint_pos", "joint_vel", "joint_targets", "joint_torques")}
    found = check({**log, **backwards, "joint_names": np.array(robot.names[::-1])})
    assert (found.verdict, "joint order" in found.compared) == ("match", True)
    assert outcome(check({**log, "joint_names": np.array(list("abcdefghijkl"))})) == ["joint_names"]


def test_a_clock_that_format_1_leaves_undescribed_is_found_in_the_trace(robot, check, tmp_path):
    def as_format_1(manifest):
        manifest["version"] = 1
        manifest["observations"][-1] = {"name": "gait", "size": 6, "history": 3, "source": "undescribed"}

    bundle, style = edited(robot, tmp_path / "old", as_format_1), Style(late_start=11, dropped=0.02)
    assert "observation gait" in check(robot.run(style=Style(marks_start=True)), "%.2f", bundle).compared
    assert outcome(check(robot.run(style=style), "%.2f", bundle)) == "match"
    for mistake in ("clock_period", "clock_swapped", "clock_frozen"):
        assert outcome(check(robot.run(mistake, style=style), "%.2f", bundle)) == {"clock"}
    messages = [
        finding.message for finding in check(robot.run("clock_period", "clock_swapped"), bundle=bundle).findings
    ]
    assert ("period is 0.8 s" in messages[0], "swapped" in messages[1]) == (True, True)


def test_a_clock_may_be_read_from_the_time_and_not_a_few_percent_slow(log, check):
    def with_clock(seconds):
        angles = 2 * np.pi * seconds[np.maximum(0, np.arange(150)[:, None] - [2, 1, 0])] / 0.6
        clock = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(150, -1)
        return {"joint_pos": log["joint_pos"], "observations": np.hstack([log["observations"][:, :-6], clock])}

    assert outcome(check(with_clock(123.4 + log["time"] + np.random.default_rng(0).uniform(0, 0.004, 150)))) == "match"
    assert "period is 0.625 s" in check(with_clock(0.96 * log["time"])).findings[0].message


def test_terms_with_lags_parts_clips_and_a_clock_that_stops(tmp_path, check):
    changes = {
        "ang_vel": {"lags": [0, 2, 5], "history_start": "zeros"},
        "gravity": {"components": [2, 0], "history_start": "zeros"},
        "command": {"history": 1},
        "joint_pos": {"lags": [2], "history": 1, "history_start": "zeros"},
        "joint_vel": {"scaled_clip": [-0.1, 0.1], "history_start": "zeros"},
        "gait": {"wave": "ramp", "column": "command", "stops_below": 0.1, "history": 1},
    }
    robot = LeggedRobot(tmp_path / "rich", changes=changes)
    for style in (Style(marks_start=True), replace(REALISTIC, marks_start=True)):
        found = check(robot.run(style=style), style.number, robot.folder)
        assert (found.verdict, [part for part in found.not_compared if "observation" in part]) == ("match", [])
        for mistake in ("history_start", "clock_period", "clock_runs_on", "joint_sign"):
            kind = "clock" if mistake.startswith("clock") else mistake
            assert outcome(check(robot.run(mistake, style=style), style.number, robot.folder)) == {kind}


def test_a_clock_a_history_or_a_last_action_that_outlives_a_reset(log, check):
    found = check({**log, "episode_start": np.arange(150) % 75 == 0})
    assert [(finding.kind, finding.message[21:42]) for finding in found.findings] == [
        ("clock", "on, the clock's phase"),
        ("history_start", "the history is not fi"),
        ("history_start", "the last action or ta"),
    ]


def test_a_recurrent_policy_s_log_may_begin_late_and_drop_rows(tmp_path, check):
    robot = LeggedRobot(tmp_path / "recurrent", history=1, recurrent=True)
    for style in (Style(), Style(late_start=17, dropped=0.03, number="%.3f"), REALISTIC):
        assert outcome(check(robot.run(style=style), style.number, robot.folder)) == "match"
        assert outcome(check(robot.run("recurrent_state", style=style), style.number, robot.folder)) == {
            "recurrent_state"
        }
    assert outcome(check(robot.run("network", style=REALISTIC), "%.2f", robot.folder)) == {"network"}


def test_targets_are_checked_through_the_network_if_the_actions_are_not_logged(robot, check):
    assert outcome(check(without(robot.run(), "actions"))) == "match"
    assert outcome(check(without(robot.run("action_scale"), "actions"))) == {"action_scale"}


def test_every_step_of_a_long_log_is_compared(log, check, monkeypatch):
    monkeypatch.setattr(recording, "EXCERPT_STEPS", 32)
    monkeypatch.setattr(logs, "_PIECE_BYTES", 8192)
    assert outcome(check(log, "%.6f")) == outcome(check({k: np.asfortranarray(v) for k, v in log.items()})) == "match"
    log["observations"][128, 27] += 0.01  # The oldest frame, on the first step of an excerpt.
    assert "in 1 of 150 steps, first at row 128" in check(log, "%.6f").findings[0].message


@pytest.mark.parametrize("number", [None, "%.3f"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_NUMBERS", 20_000), ("MAX_ROWS", 100)])
def test_a_log_past_a_limit_is_refused(log, check, monkeypatch, number, limit, value):
    monkeypatch.setattr(logs, limit, value)
    with pytest.raises(InputError, match=f"over the limit of {value:,}"):
        check(log, number)


def test_a_huge_file_is_refused_unread(robot, tmp_path):
    with open(tmp_path / "log.csv", "wb") as stream:
        stream.truncate(logs.MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        stepgauge.verify(robot.folder, log=tmp_path / "log.csv")


def test_empty_cells_dates_and_a_last_number_that_is_cut_short(robot, tmp_path):
    log = without(robot.run(style=Style(stand_up="nan")), "joint_torques")
    lines = write_csv(tmp_path / "log.csv", log).read_text().replace("nan", "").splitlines()
    dated = [f"2026-01-05 10:00:{0.02 * at:06.3f},{line.partition(',')[2]}" for at, line in enumerate(lines[1:])]
    (tmp_path / "log.csv").write_text("\n".join([lines[0], *dated])[:-5])
    found = stepgauge.verify(robot.folder, log=tmp_path / "log.csv")
    assert (outcome(found), "control rate" in found.compared, len(found.warnings)) == ("match", True, 1)
