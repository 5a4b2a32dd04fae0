from support.cli import run_stepgauge


def test_the_built_in_suite_runs_on_isaac_lab_and_its_files_compare_on_their_own(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPGAUGE_LOCK", "")
    flags = "--task Isaac-Cartpole-Direct --num_envs 4 --launches 1 --device cpu --json"
    [cell] = run_stepgauge("suite", "non_rl", tmp_path, *flags.split()).json["cells"]
    assert cell["status"] == "done"
    [alone] = tmp_path.glob("*/launch_1/*.json")
    row = run_stepgauge("compare", tmp_path, alone, "--json").json["metrics"][0]
    assert (row["task"], row["num_envs"], row["candidate"]) == ("Isaac-Cartpole-Direct", 4, cell["values"])
