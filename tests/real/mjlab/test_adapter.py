import torch
from mjlab.managers.metrics_manager import MetricsTermCfg

from stepgauge.sims.registry import open_task
from support.adapter_suite import AdapterSuite


class TestCartpole(AdapterSuite):
    task, simulator, overrides = "Mjlab-Cartpole-Balance", "mjlab", ("episode_length_s=1",)

    def test_each_envs_own_metrics_are_reported(self):
        def age(env):
            return env.episode_length_buf * torch.arange(1.0, env.num_envs + 1)

        task = open_task(self.request("episode_length_s=0.2"))[1]  # Four steps.
        task.raw.metrics = {how: MetricsTermCfg(func=age, reduce=how) for how in ("mean", "sum", "max", "last")}
        env = task.make_env()
        env.reset(0)
        for _ in range(4):
            env.step(torch.zeros(env.num_envs, 1))
        metrics = {name: values[:2].tolist() for name, values in env.episode_metrics().items()}
        assert metrics == {"mean": [2.5, 5], "sum": [10, 20], "max": [4, 8], "last": [4, 8]}
