"""Reading what benchmarks wrote, and waiting for it."""

import json
import time
from pathlib import Path


def strict(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def values(source, phase_name=None):
    """Measurements by name, of a recorder's data or of one phase of a result."""
    if phase_name is not None:
        source = next(phase for phase in source.phases if phase.phase_name == phase_name)
    return {item.name: getattr(item, "value", item) for item in source.measurements}


def wait_for(condition, limit_s=120):
    """The condition's first true value."""
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
