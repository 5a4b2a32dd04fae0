"""A kept failure of a robot that travels, through Isaac Lab's own viewer."""

import pytest

from support.playback import check_kept_replay
from support.real_runs import evaluate

LAB = "support.isaac_tasks"


@pytest.mark.full
def test_a_kept_failure_is_drawn_as_it_would_be_simulated(new_run, inline_jobs, tmp_path):
    every_ending_fails = "episode_length_s=0.4", "terminations.time_out.time_out=false"
    saved = evaluate(new_run("Lab-Go2-Flat"), *every_ending_fails, imports=[LAB], num_envs=2, perturb=["push=4"])
    check_kept_replay(saved.path, tmp_path, "--import", LAB)
