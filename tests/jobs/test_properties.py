from itertools import product

import yaml
from hypothesis import example
from hypothesis import strategies as st

from stepgauge.bench.options import parse_options
from stepgauge.jobs.suite_file import read_suite
from stepgauge.sims.overrides import parse_overrides
from support.properties import REFUSED, for_all, mangled, mistyped, names, read_or_refused

SAMPLE = {
    "launches": 2,
    "num_frames": 10,
    "timeout": 1.5,
    "benchmarks": [
        {"tasks": ["A", "B"], "num_envs": [2, 8], "overrides": {"sim.dt": [0.1, 0.2]}, "device": "cpu", "seed": 1},
        {"benchmark": "micro", "task": "A", "modes": ["list"], "overrides": ["a=1 b=2", ["c=3"], {"d": 4}]},
        {"benchmark": "startup", "task": "A", "top_n": 3, "requires": ["cpu"], "benchmark_backend": "json"},
    ],
}


def some(values):
    return st.lists(values, min_size=1, max_size=2)


def suite(folder, text):
    (folder / "suite.yaml").write_bytes(text.encode())
    return read_suite(folder / "suite.yaml")


@for_all(
    some(names),
    some(st.integers(1, 2**20)),
    st.dictionaries(names, some(st.floats() | st.booleans() | names | some(st.floats())), max_size=2),
    st.booleans(),
)
@example(["a"], [1], {"limit": [float("inf"), [float("nan")]]}, False)
def test_the_cells_are_every_combination_wherever_the_keys_stand(tmp_path, tasks, sizes, axes, at_top):
    shared = {"num_envs": sizes, "overrides": axes}
    data = {**shared, "benchmarks": [{"tasks": tasks}]} if at_top else {"benchmarks": [{"tasks": tasks, **shared}]}
    requests = [cell.request for cell in suite(tmp_path, yaml.safe_dump(data, sort_keys=False))]
    found = [(one.task, one.num_envs, *(word.value for word in parse_overrides(one.overrides))) for one in requests]
    assert repr(found) == repr(list(product(tasks, sizes, *axes.values())))


@for_all(mangled(SAMPLE).map(yaml.safe_dump) | mistyped(yaml.safe_dump(SAMPLE)), examples=120)
def test_a_mangled_suite_gives_sound_cells_or_is_refused_with_a_line(tmp_path, text):
    cells = read_or_refused(suite, tmp_path, text, naming="suite.yaml, line ")
    for cell in [] if cells is REFUSED else cells:
        assert vars(parse_options(cell.benchmark, cell.options)).keys() >= cell.options.keys()
        assert cell.request.task.strip()
        assert 1 <= cell.launches <= 1000
        assert cell.timeout is None or float(cell.timeout) > 0
