from support.adapter_suite import AdapterSuite


class TestCartpole(AdapterSuite):
    task, simulator, overrides = "Mjlab-Cartpole-Balance", "mjlab", ("episode_length_s=1",)
