import pytest

from stepgauge import InputError
from stepgauge.runs.folder import checkpoint_iteration, find_runs, open_run, run_of
from stepgauge.runs.sources import open_source
from support.event_files import flat, write_events, write_params


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("name", "iteration"),
    [
        *[("model_900.pt", 900), ("model_1000 (1).pt", 1000), ("model_50_good.pt", 50), ("agent_4800.pt", 4800)],
        *[("last_Ant_ep_75_rew_3.1.pth", 75), ("model_best.pt", None), ("policy_1.pt", None)],
        ("2026-03-05_02-55-31.onnx", None),
    ],
)
def test_the_iteration_comes_from_the_name(name, iteration):
    assert checkpoint_iteration(name) == iteration


def test_checkpoints_sort_by_number_and_leave_out_exports_and_partial_copies(tmp_path):
    names = ["model_50.pt", "model_900.pt", "model_1000.pt", "model_best.pt"]
    touch(tmp_path, *names, "exported/policy.pt", "exported/model_1.pt", ".model_2000.pt.Xk3f9", "._model_50.pt")
    run = open_run(tmp_path)
    assert [file.name for file in run.checkpoints] == names
    assert (run.iterations, run.task, run.env_config()) == (1001, None, None)


def test_iterations_and_task_come_from_whatever_is_there(tmp_path):
    touch(tmp_path, "model_0.pt")
    write_events(tmp_path, {"Train/mean_reward": flat(range(30), 1), "Train/mean_reward/time": {900: 1}})
    (tmp_path / "run.json").write_text('{"task": "Isaac-Ant"}')
    assert (open_run(tmp_path).iterations, open_run(tmp_path).task) == (30, "Isaac-Ant")


def test_each_library_s_layout_is_one_run(tmp_path):
    layouts = {
        "rsl": ["params/env.yaml", "model_1.pt", "exported/policy.onnx", "wandb/run-1/run-1.wandb"],
        "deep/er/games": ["summaries/events.out.tfevents.1", "nn/Ant.pth"],
        "skrl": ["events.out.tfevents.1", "checkpoints/agent_100.pt"],
        "sb3": ["params/agent.yaml", "PPO_1/events.out.tfevents.1"],
        "only_params": ["params/agent.yaml"],
        "copied/checkpoints": ["params/agent.yaml", "model_1.pt"],
        "wandb/offline-run-1": ["run-1.wandb", "files/model_5.pt"],
    }
    for folder, files in layouts.items():
        touch(tmp_path / folder, *files)
        assert {run_of(tmp_path / folder / file).path for file in files if "wandb/" not in file} == {tmp_path / folder}
    (tmp_path / "wandb/latest-run").symlink_to("offline-run-1")
    (tmp_path / "rsl/models").symlink_to(".")
    (tmp_path / "rsl/loop").symlink_to("loop")
    assert [run.path for run in find_runs(tmp_path)] == sorted(tmp_path / folder for folder in layouts)
    assert len(open_run(tmp_path / "rsl").checkpoints) == 1
    assert open_run(tmp_path / "only_params/params").path == tmp_path / "only_params"
    assert open_run(tmp_path / "deep").path == tmp_path / "deep/er/games"


def test_a_link_to_a_checkpoint_belongs_to_its_run(tmp_path):
    touch(tmp_path, "run/params/agent.yaml", "run/model_1.pt")
    (tmp_path / "best.pt").symlink_to("run/model_1.pt")
    assert run_of(tmp_path / "best.pt").path == tmp_path / "run"


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ant/2026-01-05_09-30-00_fast", "ant/2026-01-06_09-30-00_faster", "go2/Jan26_11-16-21_twin"):
        write_params(tmp_path / "logs/rsl_rl" / name, agent={"seed": 1})
    write_params(tmp_path / "logs/rsl_rl/ant/2026-02-01_00-00-00_twin", agent={"run_name": "renamed"})
    assert open_run("fast").name == "2026-01-05_09-30-00_fast"
    assert open_run("01-06").name == "2026-01-06_09-30-00_faster"
    assert open_run("renamed") == open_run("ant/2026-02-01_00-00-00_twin")
    (tmp_path / "empty").mkdir()
    for typed, message in {
        "twin": "(?s)ambiguous.*ant.*go2",
        "fsater": "Did you mean faster",
        "empty": "no run in empty",
        "logs": "holds 4 runs",
        "": "empty",
    }.items():
        with pytest.raises(InputError, match=message):
            open_run(typed)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("run/params/agnet.yaml", "There is no file run/params/agnet.yaml. Did you mean agent.yaml?"),
        ("run/events.out.tfevents.1.host", "There is no file run/events.out.tfevents.1.host. Check the path."),
        ("lab/walk/model_5.pt", "There is no file lab/walk/model_5.pt. Check the path."),  # Shaped like a W&B address.
        ("lr0.001", "There is no file or folder lr0.001, and no run of that name"),
    ],
)
def test_a_missing_file_is_called_a_file(tmp_path, monkeypatch, typed, said):
    touch(tmp_path, "run/params/agent.yaml")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as raised:
        open_source(typed)
    assert str(raised.value).startswith(said)
