"""Terms that are worked out from traces. The observations here are written as a task's code writes them."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from stepgauge.deploy.infer_actions import infer_actions
from stepgauge.deploy.infer_observations import infer_observations
from stepgauge.deploy.manifest import DrivenJoint, ObservationTerm
from stepgauge.deploy.reproduction import wrong_observations
from support.traces import CONTROL_DT, JOINTS, POSE, manifest_of, moving_robot

F = np.float32


def observed(trace, observe, history=1, newest_first=False, zeros=False):
    """The trace with what `observe` makes of each row, in float32."""
    rows = []
    for row in range(len(trace["actions"])):
        state = {name: values[row].astype(F) for name, values in trace.items()}
        if state["episode_start"]:
            step, last, frames = 0, np.zeros(4, F), deque(maxlen=history)
        frame = np.hstack(observe({**state, "last": last, "time": F(step) * F(CONTROL_DT)})).astype(F)
        frames.extend([frame] if frames else [frame * (not zeros)] * (history - 1) + [frame])
        rows.append(np.hstack(list(frames)[:: -1 if newest_first else 1]))
        step, last = step + 1, state["actions"]
    return {**trace, "observations": np.array(rows, dtype=float), "joint_targets": trace["actions"][:, :0]}


def inferred(observe, seed=0, change=lambda trace: trace, whole=None, options=None, **layout):
    """The terms that one trace gives. They have to reproduce another."""
    first, second = (
        observed(change(moving_robot(np.random.default_rng([seed, n]))), observe, **layout) for n in (0, 1)
    )
    manifest = manifest_of(whole or [ObservationTerm("policy", first["observations"].shape[1])])
    manifest = replace(manifest, observations=infer_observations(manifest, first, **options or {}))
    assert manifest.num_observations == first["observations"].shape[1]
    assert len({term.name for term in manifest.observations}) == len(manifest.observations)
    assert wrong_observations(manifest, second) == []
    return manifest.observations


def sources(terms):
    return [(term.source, term.size) for term in terms]


def gravity(state):
    w, x, y, z = state["base_quat"]
    return [2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1]


def gait(state, period=0.8):
    phase = state["time"] % F(period) / F(period)
    return [np.sin(F(2 * np.pi) * phase), np.cos(F(2 * np.pi) * phase)]


def walker(state):
    return [
        state["base_ang_vel"] * F(0.25),
        gravity(state),
        state["command"] * F([2, 2, 0.25]),
        (state["joint_pos"] - F(POSE))[[2, 0, 1]],
        state["joint_vel"].clip(-5, 5) * F(0.05),
        state["last"],
        gait(state),
    ]


def test_a_flat_observation_is_split_into_terms_with_the_numbers_that_were_typed():
    spin, down, command, pose, speed, last, clock = inferred(walker)
    assert (spin.source, spin.scale, down.source, down.scale) == ("base_ang_vel", [0.25] * 3, "projected_gravity", None)
    assert (command.source, command.column, command.scale, command.components) == (
        "command",
        "command",
        [2, 2, 0.25],
        None,
    )
    assert (pose.joints, pose.offset, pose.scale) == (["ankle", "hip", "knee"], [0.35, 0.1, -0.7853982], None)
    assert (speed.joints, speed.scale, speed.scaled_clip) == (JOINTS, [0.05] * 4, [-0.25, 0.25])
    assert (last.source, last.first_action, last.size) == ("last_action", 0, 4)
    assert (clock.source, clock.period, clock.phase, clock.scale) == ("clock", 0.8, [0, 0.25], None)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("zeros", [False, True])
def test_stacked_frames_become_an_interleaved_history(newest_first, zeros):
    terms = inferred(walker, history=5, newest_first=newest_first, zeros=zeros)
    assert len(terms) == 7
    assert {(term.history, term.interleaved, term.history_start) for term in terms} == {
        (5, True, "zeros" if zeros else None)
    }
    assert all(term.lags == ([0, 1, 2, 3, 4] if newest_first else None) for term in terms)


@pytest.mark.parametrize("seed", range(15))
def test_any_scaled_offset_and_delayed_copy_or_clock_is_found(seed):
    random = np.random.default_rng(seed)
    names = random.permutation(["joint_pos", "joint_vel", "base_lin_vel", "base_quat", "command", "last"])[:4]
    picks = [
        (
            name,
            random.permutation(3)[:2],
            F(random.uniform(0.05, 3, 2) * random.choice([-1, 1])),
            F(random.normal(size=2)),
        )
        for name in names
    ]
    period, lag = random.uniform(0.3, 1.5), int(random.integers(8))

    def observe(state):
        return [*((state[name][ids] - offset) * scale for name, ids, scale, offset in picks), gait(state, period)]

    def delayed(trace):
        return {**trace, "observations": trace["observations"][:, :10]}

    traces = [delayed(observed(moving_robot(random), observe, history=lag + 1)) for _ in range(2)]
    manifest = manifest_of([ObservationTerm("policy", 10)])
    manifest = replace(manifest, observations=infer_observations(manifest, traces[0]))
    assert manifest.undescribed == ["action actions"]
    assert [term.ages for term in manifest.observations] == [[lag]] * 5
    assert manifest.observations[-1].period == pytest.approx(period, rel=1e-5)
    assert wrong_observations(manifest, traces[1]) == []


def test_a_clock_may_stop_with_the_command_or_be_a_ramp():
    def observe(state):
        ramp = (state["time"] / F(0.7) + F([0, 0.5])) % F(1)
        return [np.multiply(gait(state, 0.6), np.linalg.norm(state["command"]) >= 0.1), ramp]

    stopping, ramp = inferred(observe, history=2)
    assert (stopping.period, stopping.column, stopping.stops_below) == (0.6, "command", 0.1)
    assert (ramp.wave, ramp.period, ramp.phase, ramp.scale) == ("ramp", 0.7, [0, 0.5], None)


@pytest.mark.parametrize(
    "planted",
    [
        lambda state: np.tanh(state["joint_pos"][0]),
        lambda state: state["joint_pos"][0] + F(0.01) * state["joint_pos"][1],
        lambda state: np.sign(state["joint_vel"][0]),
        lambda state: state["joint_vel"][0] * (state["command"][0] > 0),
        lambda state: state["time"],
        lambda state: np.sin(state["time"] * F(0.3)),
        lambda state: gait(state)[0] * state["command"][0],
        lambda state: gait(state)[0] * (abs(state["command"][0]) > 0.1),
        lambda state: gait(state)[0] ** 3,
        lambda state: F(0.5),
        lambda state: [state["base_pos"][2] - F(0.5)] * 5,
    ],
)
def test_a_planted_term_is_not_guessed_and_its_neighbours_are_described(planted):
    terms = inferred(lambda state: [state["joint_pos"], planted(state), state["last"]])
    assert [term.source for term in terms] == ["joint_pos", "undescribed", "last_action"]


def test_no_source_is_chosen_from_two_that_move_alike_or_from_one_that_never_moves():
    def change(trace):
        trace["joint_pos"][:, 1], trace["joint_pos"][:, 3] = -2 * trace["joint_pos"][:, 0], 0.25
        return trace

    terms = inferred(lambda state: [state["joint_pos"][:2], state["joint_vel"], state["joint_pos"][3]], change=change)
    assert sources(terms) == [("undescribed", 2), ("joint_vel", 4), ("undescribed", 1)]


def test_a_constant_needs_a_term_that_hides_nothing_and_a_robot_that_moved_throughout():
    def observe(state):
        return [state["joint_vel"], F([0, 0.3])]

    def with_a_still_command(trace):
        trace["command"][:, 1] = 0
        return trace

    options = {"may_be_constant": ["policy"]}
    assert [(term.source, term.scale) for term in inferred(observe, options=options)][1] == ("constant", [0, 0.3])
    assert inferred(observe, change=with_a_still_command, options=options)[1].source == "undescribed"
    beside_unknown = inferred(lambda state: [*observe(state), state["joint_vel"][0] ** 2], options=options)
    assert sources(beside_unknown) == [("joint_vel", 4), ("undescribed", 3)]


def test_the_base_s_height_is_a_source_only_on_level_ground():
    for is_level, source in ((True, "base_height"), (False, "undescribed")):
        assert inferred(lambda state: [state["base_pos"][2]], options={"is_ground_level": is_level})[0].source == source


def test_a_simulator_s_small_term_is_described_whole_or_not_at_all_and_keeps_its_clip():
    whole = [
        ObservationTerm("reach", 2, function="lab:reach"),
        ObservationTerm("spin", 3, clip=[-50, 50], scale=[2] * 3),
    ]
    terms = inferred(
        lambda state: [state["command"][2], state["joint_pos"].prod(), 2 * state["base_ang_vel"]], whole=whole
    )
    assert terms == [whole[0], ObservationTerm("spin", 3, "base_ang_vel", scale=[2] * 3, scaled_clip=[-100, 100])]


def drives_of(targets_of):
    trace = moving_robot(np.random.default_rng(0))
    targets = {
        f"{kind}_targets": np.zeros((len(trace["actions"]), 4), F) for kind in ("position", "velocity", "effort")
    }
    targets_of(trace["actions"].astype(F), *targets.values(), trace)
    manifest = manifest_of([])
    return infer_actions(
        manifest.drives, manifest.robot, trace | {name: rows.astype(float) for name, rows in targets.items()}
    )


def test_actions_are_matched_with_their_joints_and_their_kinds_of_control():
    def apply(actions, position, velocity, effort, trace):
        position[:, 2] = F(POSE[2]) + F(0.25) * actions[:, 0].clip(-1, 1)
        position[:, 1] = (F(POSE[1]) - F(0.5) * actions[:, 1]).clip(-1.1, None)
        effort[:, 3] = 100 * actions[:, 3]
        for row, starts in enumerate(trace["episode_start"][:, 0]):
            velocity[row, 0] = F(0.2) * 3 * actions[row, 2] + F(0.8) * (0 if starts else velocity[row - 1, 0])

    (legs, (ankle, knee)), (speed, (hip,)), (force, (wheel,)) = drives_of(apply)
    assert [(term.control, term.size) for term in (legs, speed, force)] == [
        ("position", 2),
        ("velocity", 1),
        ("effort", 1),
    ]
    assert ankle == DrivenJoint("ankle", 0.25, 0.35, action_clip=[-1, 1])
    assert knee == DrivenJoint("knee", -0.5, POSE[1], target_clip=[-1.1, None])
    assert (hip, wheel) == (DrivenJoint("hip", 3, smoothing=0.8), DrivenJoint("wheel", 100))


def test_an_action_that_a_manifest_cannot_express_is_not_guessed():
    def apply(actions, position, velocity, effort, trace):
        position[:, 0] = position[:, 1] = actions[:, 0]  # One action for two joints.
        position[:, 2], effort[:, 2] = actions[:, 1], trace["joint_pos"][:, 2]  # With a torque on top.
        velocity[1:, 3] = actions[:-1, 2]  # A step late.

    assert [(term.control, term.size, joints) for term, joints in drives_of(apply)] == [("undescribed", 4, [])]


@pytest.mark.parametrize("is_unique", [False, True])
def test_a_quaternion_whose_w_is_kept_positive_is_told_from_a_plain_one(is_unique):
    def either_sign(trace):
        return {**trace, "base_quat": trace["base_quat"] * np.sign(trace["actions"][:, :1])}

    def observe(state):
        return [state["base_quat"] * (np.sign(state["base_quat"][0]) if is_unique else 1)]

    (term,) = inferred(observe, change=either_sign)
    assert (term.source, term.quaternion_order, term.positive_w) == ("base_quat", "wxyz", is_unique or None)
    assert inferred(observe)[0].positive_w is None
