from support.bench_suite import BenchSuite


class TestCartpole(BenchSuite):
    task, simulator = "Mjlab-Cartpole-Balance", "mjlab"
