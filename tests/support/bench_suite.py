"""What `bench step`, `train` and `startup` must do on a real simulator. A subclass names the task."""

from pathlib import Path

from stepgauge import load_result
from support.benchmarks import values
from support.cli import run_stepgauge


class BenchSuite:
    task: str
    simulator: str
    overrides = ()

    def bench(self, folder, *words):
        flags = ("--task", self.task, "--num_envs", 8, "--json")
        answer = run_stepgauge("bench", *words, *flags, *self.overrides, cwd=folder).json
        assert (answer["settings"]["simulator"], answer["settings"]["num_envs"]) == (self.simulator, 8)
        assert load_result(answer["result"]).complete
        return answer

    def test_step_gives_a_rate_and_splits_a_step(self, tmp_path):
        answer = self.bench(
            tmp_path, "step", "--num_frames", 20, "--warmup_frames", 2, "--benchmark_backend", "summary"
        )
        rate, parts = answer["env_steps_per_s"], answer["frametime_s"]
        assert 0 < rate["low"] <= rate["value"] <= rate["high"]
        assert min(parts["physics"], parts["other"], answer["first_step_s"]) > 0

    def test_train_leaves_a_run_and_its_curves(self, tmp_path):
        words = ("--max_iterations", 3, "--benchmark_backend", "summary", "episode_length_s=0.2")
        answer = self.bench(tmp_path, "train", *words)
        assert (Path(answer["run_dir"]) / "model_2.pt").is_file()
        assert answer["collection_steps_per_s"]["value"] > answer["env_steps_per_s"]["value"] > 0
        assert len(values(load_result(answer["result"]), "train")["Rewards"]) == 3

    def test_every_pattern_of_the_default_whitelist_matches(self, tmp_path):
        phases = self.bench(tmp_path, "startup", "--whitelist_config", "default")["phases"]
        assert [pattern for phase in phases.values() for pattern in phase["unmatched"]] == []
        assert all(spot["cumulative_s"] > 0 for phase in phases.values() for spot in phase["functions"])
        assert any(name.startswith(self.simulator) for name in (s["name"] for s in phases["first_step"]["functions"]))
