from support.adapter_suite import AdapterSuite


class TestBuiltinCartpole(AdapterSuite):
    task, simulator, overrides = "Gauge-Cartpole", "builtin", ("episode_length_s=0.4",)


class TestBuiltinExcavator(AdapterSuite):
    task, simulator, overrides = "Gauge-Excavator", "builtin", ("episode_length_s=3",)
    setting = ("decimation", 5)


class TestBuiltinAnt(AdapterSuite):
    task, simulator, overrides = "Gauge-Ant", "builtin", ("episode_length_s=0.5",)
    setting = ("decimation", 7)


class TestGymnasiumDiscrete(AdapterSuite):
    task, simulator, overrides = "CartPole-v1", "gymnasium", ("max_episode_steps=20",)
    setting = ("max_episode_steps", 7)


class TestGymnasiumLoop(TestGymnasiumDiscrete):
    overrides = ("max_episode_steps=20", "vectorization_mode=sync")


class TestGymnasiumContinuous(AdapterSuite):
    task, simulator, overrides = "Pendulum-v1", "gymnasium", ("max_episode_steps=10",)
    setting = ("max_episode_steps", 7)
