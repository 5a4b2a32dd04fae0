"""The profiler behind `bench startup`. tests/real/core runs this on newer versions of Python too."""

from types import MethodType

import pytest

from stepgauge.bench.clock import PhaseClock

BOUND = MethodType(sorted, [2, 1])  # As pybind11 makes its methods.


@pytest.mark.parametrize("call", [lambda: BOUND(), lambda: BOUND(reverse=True), lambda: BOUND(*())])
def test_a_compiled_method_leaves_its_callers_times_whole(call):
    def inner():
        return sum(range(10**4))

    def outer():
        for _ in range(20):
            call()
        inner()

    clock = PhaseClock(profile=True)
    with clock("env_creation"):
        outer()
    entries = {entry.code: entry for entry in clock.profiles["env_creation"].getstats()}
    calls = {one.code: one.callcount for one in entries[outer.__code__].calls}
    assert calls == {call.__code__: 20, inner.__code__: 1}
