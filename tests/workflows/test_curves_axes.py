"""Curves as they are drawn: resumes, the x axis, groups of seeds and legends."""

import csv
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from support.event_files import FILE_START, flat, scalar, write_events, write_params
from support.made_results import empty_run, save_evaluation

REWARD = "Train/mean_reward"


@pytest.fixture
def curves(cli, monkeypatch):
    """Run `curves`. Its answer also holds the last figure, and the rows of the last CSV. No PNG is rendered."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))

    def run(*words):
        answer = cli("curves", *words, "--json").json
        with open(answer["files"][-1], newline="", encoding="utf-8") as stream:
            return {**answer, "figure": figures[-1], "rows": list(csv.DictReader(stream))}

    return run


def column(answer, name, **wanted):
    return [float(row[name]) for row in answer["rows"] if wanted.items() <= row.items()]


def drawn(answer, width):
    """The first panel's lines of one width: 1.6 is smoothed, 1.4 unsmoothed, and 1.1 replaced."""
    return [line.get_xydata() for line in answer["figure"].axes[0].lines if line.get_linewidth() == width]


def legend(answer):
    return [" ".join(text.get_text().split()) for text in answer["figure"].legends[0].get_texts()]


def trained(folder, values, num_envs=16, env=None, started=1000, **agent):
    write_params(folder, env={"scene": {"num_envs": num_envs}, **(env or {})}, agent={"num_steps_per_env": 24, **agent})
    write_events(folder, {REWARD: values}, started)
    return folder


def test_what_a_resume_replaced_is_drawn_dotted(curves, tmp_path):
    write_events(tmp_path / "run", {REWARD: {step: step for step in range(1001)}}, started=1000)
    write_events(tmp_path / "run", {REWARD: flat(range(300, 304), 1)}, started=2000)
    answer = curves("run")
    (replaced,) = drawn(answer, 1.1)
    assert replaced.tolist() == [[step, step] for step in range(300, 1001)]
    assert "Steps 300 to 1,000" in answer["warnings"][0]
    assert legend(answer) == ["reward", "resumed", "replaced by a resume"]


def test_smoothing_does_not_reach_across_a_resume(curves, tmp_path):
    write_events(tmp_path / "run", {REWARD: flat(range(1000), 100)}, started=1000)
    write_events(tmp_path / "run", {REWARD: flat(range(1000, 2000), 0)}, started=2000)
    for flags in ([], ["--tags", REWARD], ["--x", "time"]):
        before, after = drawn(curves("run", *flags), 1.6)
        assert (before[:, 1].tolist(), after[:, 1].tolist()) == ([100] * 1000, [0] * 1000)


@pytest.mark.parametrize(
    ("steps", "kept", "replaced"),
    [
        ([*range(8), *range(5, 10)], [0, 1, 2, 3, 4, 8, 9, 10, 11, 12], [[5, 6, 7]]),
        ([0, 1, 3, 2, 4], [0, 1, 3, 2, 4], []),
    ],
)
def test_one_log_that_goes_back_is_never_drawn_backwards(curves, tmp_path, steps, kept, replaced):
    (tmp_path / "e").write_bytes(FILE_START + b"".join(scalar(REWARD, step, n) for n, step in enumerate(steps)))
    for flags in ([], ["--tags", REWARD]):
        answer = curves("--event-file", "e", *flags)
        assert (column(answer, "step"), column(answer, "value")) == (list(range(len(kept))), kept)
        assert [line[:, 1].tolist() for line in drawn(answer, 1.1)] == replaced
        assert ("goes back to step 5" in str(answer["notes"])) == bool(replaced)


def test_runs_of_unlike_batch_coincide_by_env_steps_and_by_iteration_are_warned_of(curves, cli, tmp_path):
    for name, num_envs in (("small", 256), ("large", 4096)):
        trained(tmp_path / "logs" / name, {step: (step + 1) * num_envs * 24 for step in range(20)}, num_envs)
    for flags in ([], ["--tags", REWARD]):
        answer = curves("logs", *flags)
        assert (answer["x"], answer["warnings"], len(answer["rows"])) == ("env_steps", [], 40)
        assert column(answer, "step", unit="env step") == column(answer, "value")
    assert "(small: 6,144; large: 98,304)" in curves("logs", "--x", "iterations")["warnings"][0]
    assert "larger batch looks better" in str(cli("report", "logs", "-o", "page.html", "--json").json["warnings"])
    write_events(tmp_path / "logs/bare", {REWARD: {0: 1}})
    answer = curves("logs")
    assert (answer["x"], "configs of bare" in answer["warnings"][0]) == ("iterations", True)
    assert "bare cannot be drawn against env steps" in cli("curves", "logs", "--x", "env_steps", expect=2).err


@pytest.mark.parametrize(
    ("logged", "agent", "env_steps"),
    [
        ({REWARD: {2: 1}}, {"num_steps_per_env": 4}, 96),
        ({"rewards/iter": {3: 1}}, {"params": {"config": {"horizon_length": 4, "num_actors": -1}}}, 96),
        ({"Reward / Total reward (mean)": {12: 1}}, {"agent": {"rollouts": 4}}, 96),
        ({"rollout/ep_rew_mean": {96: 1}}, {"n_steps": 4}, 96),
        # Two GPUs, which no config tells of.
        (
            {
                REWARD: {2: 1},
                "Perf/total_fps": {2: 32},
                "Perf/collection time": {2: 1.5},
                "Perf/learning_time": {2: 0.5},
            },
            *({"num_steps_per_env": 4}, 192),
        ),
    ],
)
def test_each_library_s_third_iteration_and_its_checkpoint_in_env_steps(curves, tmp_path, logged, agent, env_steps):
    (step,) = next(iter(logged.values()))
    run = empty_run(tmp_path / "run", step)
    write_events(write_params(run, env={"scene": {"num_envs": 8}}, agent=agent), logged)
    save_evaluation(run, step, 0.5)
    assert column(curves("run", "--x", "env_steps"), "step", series="reward") == [env_steps] * 2
    assert column(curves("run"), "step", series="reward") == [2 if REWARD in logged else 3] * 2


@pytest.mark.parametrize("agent", [{}, {"params": {"config": {"horizon_length": 4, "num_actors": 8}}}])
def test_rl_games_log_gives_its_batch_over_all_gpus_with_or_without_a_config(curves, tmp_path, agent):
    logged = {"rewards/iter": {2: 1, 3: 1}, "rewards/step": {128: 1, 192: 1}}
    write_events(write_params(tmp_path / "run", agent={"seed": 1, **agent}), logged)
    assert column(curves("run", "--x", "env_steps"), "step") == [128, 192]


def test_a_resume_with_another_batch_adds_its_own_env_steps(curves, tmp_path):
    trained(tmp_path / "a", flat(range(4), 1), num_envs=10)
    trained(tmp_path / "b", flat(range(2, 5), 2), num_envs=100, started=2000, resume=True, load_run="a")
    answer = curves("b", "--x", "env_steps")
    assert column(answer, "step") == [240, 480, 2880, 5280, 7680]
    assert drawn(answer, 1.1)[0][:, 0].tolist() == [720, 960]


def test_time_leaves_out_the_pause_and_what_was_replaced(curves, tmp_path):
    for name, started, steps in (("1", 1000, range(5)), ("2", 90_000, range(3, 7))):
        points = (scalar(REWARD, step, 1, started + 10 * index) for index, step in enumerate(steps))
        (tmp_path / f"events.out.tfevents.{name}").write_bytes(FILE_START + b"".join(points))
    answer = curves(".", "--x", "time")
    assert column(answer, "step", unit="second") == [0, 10, 20, 30, 40, 50, 60]
    assert drawn(answer, 1.1)[0][:, 0].tolist() == [30, 40]


def test_seeds_are_one_line_in_a_band_named_by_what_differs(curves, tmp_path):
    for rate, base in ((0.001, 10), (0.0003, 50)):
        for seed, more in ((1, 0), (2, 1), (3, 5)):
            name = f"{rate}_{seed}"
            settings = {"seed": seed, "run_name": name, "algorithm": {"learning_rate": rate}}
            run = trained(tmp_path / "logs/ant" / name, flat(range(5), base + more), env={"seed": seed}, **settings)
    write_params(run, deploy={"exported": "later"})
    answer = curves("--run-dir", "logs", "--group")
    assert {group["name"]: (len(group["runs"]), group["settings"]) for group in answer["groups"]} == {
        f"learning_rate={rate}": (3, {"agent.algorithm.learning_rate": rate}) for rate in (0.001, 0.0003)
    }
    label = "learning_rate=0.001 (3 runs)"
    assert [column(answer, name, run=label) for name in ("low", "value", "high")] == [[10] * 5, [12] * 5, [15] * 5]
    assert sorted(line[0, 1] for line in drawn(answer, 1.4)) == [12, 52]
    assert (len(answer["figure"].axes[0].collections), label in legend(answer)) == (2, True)
    assert column(answer, "value", run="0.001_3") == [15] * 5


def test_a_group_s_line_breaks_where_a_seed_stops_and_a_resumed_seed_counts_once(curves, tmp_path):
    trained(tmp_path / "logs/a", flat(range(4), 10), seed=1, resume=False, max_iterations=10)
    trained(tmp_path / "logs/b", flat(range(6), 20), seed=2, resume=False, max_iterations=10)
    trained(
        tmp_path / "logs/c", flat(range(6, 10), 20), started=2000, seed=2, resume=True, load_run="b", max_iterations=4
    )
    write_events(tmp_path / "logs/bare", {REWARD: {0: 1, 1: 1}})
    answer = curves("logs", "--group")
    assert [group["runs"] for group in answer["groups"]] == [["a", "c"], ["bare"]]
    assert [line[:, 1].tolist() for line in drawn(answer, 1.4)] == [[15] * 4, [20] * 2, [20] * 4, [1, 1]]
    assert "c continues b" in str(answer["notes"])
    assert "goes on without a" in str(answer["notes"])
    assert "bare has no config" in answer["warnings"][0]


def test_groups_that_differ_in_much_are_named_by_what_tells_them_apart(curves, tmp_path):
    for name, weight in (("a", 1.0), ("b", 2.0)):
        env = {"rewards": {"up": {"weight": weight}}, "events": {f"a_long_name_{n}": weight for n in range(4)}}
        trained(tmp_path / "logs" / name, {0: 1}, env=env)
    names = [group["name"] for group in curves("logs", "--group")["groups"]]
    assert names == ["up.weight=1.0 and 4 more", "up.weight=2.0 and 4 more"]


def test_twenty_long_names_are_whole_and_inside_the_figure_and_each_has_its_own_style(curves, tmp_path):
    names = [f"2026-01-05_09-30-{n:02}_" + "rough_terrain_" * (1 + n // 2) for n in range(20)]
    for name in names:
        write_events(tmp_path / "logs" / name, {REWARD: flat(range(3), 1), "Episode_Termination/fell": {0: 0.5}})
    answer = curves("logs")
    figure = answer["figure"]
    assert [text.replace(" ", "") for text in legend(answer)] == names
    assert [axes.get_title("left") for axes in figure.axes] == ["Reward", "Fraction that ended as fell"]
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in box.corners())
    assert box.y1 <= min(axes.get_tightbbox().y0 for axes in figure.axes)
    assert np.all([axes.get_window_extent().height > 1.5 * figure.dpi for axes in figure.axes])
    styles = {(line.get_color(), line.get_linestyle()) for line in figure.legends[0].get_lines()}
    assert len(styles) == 20


def test_one_unreadable_run_in_a_folder_is_a_warning(curves, tmp_path):
    write_events(tmp_path / "logs/good", {REWARD: {0: 1}})
    write_events(tmp_path / "logs/lfs", {}).write_bytes(b"version https://git-lfs.github.com/spec/v1")
    answer = curves("logs")
    assert (column(answer, "value"), "LFS pointer" in answer["warnings"][0]) == ([1], True)


@pytest.mark.parametrize("stated", [5, 8192])
def test_the_log_outranks_a_config_that_a_later_run_rewrote(curves, tmp_path, stated):
    batch, epochs = 4096 * 24, range(1, 51)
    write_events(
        tmp_path / "games/summaries",
        {"rewards/iter": flat(epochs, 1), "rewards/step": flat([epoch * batch for epoch in epochs], 1)},
    )
    write_params(tmp_path / "games", agent={"params": {"config": {"horizon_length": 24, "num_actors": stated}}})
    timings = {"Perf/total_fps": batch // 7, "Perf/collection time": 5, "Perf/learning_time": 2, REWARD: 1}
    write_events(tmp_path / "rsl", {tag: flat(range(50), value) for tag, value in timings.items()})
    write_params(tmp_path / "rsl", env={"scene": {"num_envs": stated}}, agent={"num_steps_per_env": 24})
    for run in ("games", "rsl"):
        answer = curves(run, "--x", "env_steps")
        assert max(column(answer, "step")) == 50 * batch
        note = f"gives {24 * stated:,} env steps per iteration, but its training took 98,304"
        assert note in " ".join(answer["notes"])


def test_stable_baselines3_s_checkpoint_outranks_its_config(curves, fixtures, tmp_path):
    run = shutil.copytree(fixtures / "checkpoints/sb3-2.9.2", tmp_path / "run")  # Of 2 envs, for 16 steps each.
    write_events(run, {"rollout/ep_rew_mean": flat(range(32, 352, 32), 1)})
    write_params(run, env={"scene": {"num_envs": 5}}, agent={"n_steps": 16})
    assert max(column(curves("run", "--x", "iterations"), "step")) == 10
    assert max(column(curves("run"), "step")) == 320
