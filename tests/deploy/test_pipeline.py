"""The one implementation of a manifest: over a whole trace, and step by step."""

from dataclasses import replace

import numpy as np
import pytest

from stepgauge.deploy import pipeline
from stepgauge.deploy.manifest import ActionTerm, DrivenJoint, Motion, ObservationTerm, read_manifest
from support.traces import JOINTS, manifest_of, moving_robot


def built(term, trace, **changes):
    return pipeline.build_observations(replace(manifest_of([term]), **changes), trace, from_rest=True)


def test_a_frame_is_offset_clipped_scaled_and_clipped_again():
    term = ObservationTerm("w", 2, "base_ang_vel", components=[2, 0], offset=[1, 0], clip=[-2, 2], scale=[3, -1])
    trace = {"base_ang_vel": np.array([[0.5, 9, 1.5], [-7, 9, 7]])}
    assert built(term, trace).tolist() == [[1.5, -0.5], [6, 2]]
    assert built(replace(term, scaled_clip=[None, 4]), trace).tolist() == [[1.5, -0.5], [4, 2]]


@pytest.mark.parametrize(
    ("start", "wanted"),
    [(None, [[1, 1], [2, 1], [3, 1], [4, 2], [5, 5]]), ("zeros", [[1, 0], [2, 0], [3, 1], [4, 2], [5, 0]])],
)
def test_frames_have_their_ages_and_never_reach_into_the_last_episode(start, wanted):
    term = ObservationTerm("c", 2, "command", history=2, lags=[0, 2], column="command", history_start=start)
    trace = {"command": np.arange(1.0, 6)[:, None], "episode_start": np.array([[1.0], [0], [0], [0], [1]])}
    assert built(term, trace).tolist() == wanted


def test_clocks_and_constants():
    trace = {"command": np.array([[1.0, 0, 0]] * 3 + [[0.05, 0.05, 0.05]] + [[0, 0, 0.1]])}
    clock = ObservationTerm("gait", 2, "clock", period=0.08, phase=[0, 0.25])
    np.testing.assert_allclose(built(clock, trace), [[0, 1], [1, 0], [0, -1], [-1, 0], [0, 1]], atol=1e-12)
    stopping = replace(clock, column="command", stops_below=0.1)
    np.testing.assert_allclose(built(stopping, trace), [[0, 1], [1, 0], [0, -1], [0, 0], [0, 1]], atol=1e-12)
    assert built(replace(clock, wave="ramp"), trace).tolist() == [
        [0, 0.25],
        [0.25, 0.5],
        [0.5, 0.75],
        [0.75, 0],
        [0, 0.25],
    ]
    assert built(ObservationTerm("c", 2, "constant", scale=[0, 2.5]), trace).tolist() == [[0, 2.5]] * 5


def test_a_motion_is_seen_from_the_robot_s_anchor():
    quarter_turn = [0.5**0.5, 0, 0, 0.5**0.5]
    arrays = {
        "joint_pos": np.array([[0.0], [0.3]]),
        "joint_vel": np.array([[0.0], [4.0]]),
        "body_pos_w": np.array([[[9, 9, 9]] * 2, [[9, 9, 9], [1, 2, 1.0]]]),
        "body_quat_w": np.tile([1.0, 0, 0, 0], (2, 2, 1)),
    }
    sizes = {"motion_joints": 2, "motion_anchor_pos": 3, "motion_anchor_ori": 6}
    manifest = manifest_of([ObservationTerm(source, size, source) for source, size in sizes.items()])
    manifest = replace(manifest, motion=Motion("motion.npz", ["a"], "torso", 1, arrays))
    trace = {"motion_frame": [[1], [2]], "anchor_pos": [[1, 0, 0.5]] * 2, "anchor_quat": [quarter_turn] * 2}
    within, beyond = pipeline.build_observations(manifest, {name: np.array(rows) for name, rows in trace.items()})
    np.testing.assert_allclose(within, [0.3, 4, 2, 0, 0.5, 0, 1, -1, 0, 0, 0], atol=1e-12)
    assert np.isnan(beyond).all()


def random_manifest(random):
    widths = dict.fromkeys(("base_pos", "projected_gravity", "base_lin_vel", "world_ang_vel", "command"), 3)
    widths |= dict.fromkeys(("joint_pos", "joint_vel", "last_action", "last_target"), len(JOINTS))
    widths |= {"clock": 2, "constant": 1}
    is_interleaved, depth, terms = random.random() < 0.3, int(random.integers(1, 4)), []
    for source in random.permutation(list(widths)).tolist():
        history, width = depth if is_interleaved else int(random.integers(1, 4)), widths[source]
        term = ObservationTerm(source, history * width, source, history=history, interleaved=is_interleaved)
        options = {
            "lags": random.permutation(6)[:history].tolist(),
            "history_start": "zeros",
            "offset": random.normal(size=width).tolist(),
            "scale": random.normal(size=width).tolist(),
            "clip": [-1.0, None],
            "scaled_clip": [None, 0.7],
        }
        if source == "clock":
            term = replace(term, period=0.3, phase=[0.0, 0.4], column="command")
            options |= {"wave": "ramp", "stops_below": 1.0}
        elif source.startswith("joint"):
            term = replace(term, joints=random.permutation(JOINTS).tolist())
        elif source != "constant":
            term = replace(term, column="command" if source == "command" else None)
            options["components"] = random.permutation(width).tolist()
        terms.append(replace(term, **{key: value for key, value in options.items() if random.random() < 0.5}))
    joints = [DrivenJoint(name, 0.5, 0.1, [-1.0, 1.0], [None, 0.4], random.choice([0, 0.3])) for name in JOINTS[::-1]]
    drives = [(ActionTerm("legs", 3, "position"), joints[:3]), (ActionTerm("wheel", 1, "velocity"), joints[3:])]
    return manifest_of(terms).with_drives(drives)


@pytest.mark.parametrize("seed", range(20))
def test_a_controller_gives_what_its_trace_is_checked_against(seed, tmp_path):
    random, steps = np.random.default_rng(seed), 30
    (tmp_path / "policy.yaml").write_text(random_manifest(random).to_yaml())
    manifest = read_manifest(tmp_path / "policy.yaml")
    traces = [moving_robot(random, lengths) for lengths in ([30], [1, 9, 20], [12, 2, 16])]
    controller, observations, targets = pipeline.Controller(manifest, len(traces)), [], []
    for step in range(steps):
        state = {name: np.array([trace[name][step] for trace in traces]) for name in traces[0]}
        controller.reset(np.flatnonzero(state["episode_start"]))
        observations.append(controller.observe(state))
        targets.append(controller.act(state["actions"], state))
    for robot, trace in enumerate(traces):
        trace["joint_targets"] = np.array(targets)[:, robot]
        wanted = pipeline.build_observations(manifest, trace, from_rest=True)
        np.testing.assert_allclose(np.array(observations)[:, robot], wanted, atol=1e-12, equal_nan=False)
        sharp, kept = pipeline.build_targets(manifest, trace["actions"]), np.array(manifest.action_smoothing)
        last = pipeline.previous(trace["joint_targets"], trace, trace["joint_pos"][:, ::-1] * [1, 1, 1, 0])
        np.testing.assert_allclose(trace["joint_targets"], (1 - kept) * sharp + kept * last, atol=1e-12)
