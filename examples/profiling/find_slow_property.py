"""Profile a task before and after a change, from Python, and name what became slower."""

from pathlib import Path

import walker

from stepgauge import Tracer, diff_profiles

for name, slow in (("before", False), ("after", True)):
    with Tracer(f"profiles/{name}", trace=Path(__file__).with_name("trace.json")):
        walker.run(slow)

change = diff_profiles("profiles/before", "profiles/after").iteration.ranges[0]
print(f"{change.name}: {change.delta_self_ns / 1e6:+.2f} ms a step")
