"""`stepgauge history` over 10,000 results, beside merely parsing their `json` files.

    python benchmarks/gating_history.py

The results are copies of one real launch, in four cells, with 2.6% noise and one 15% step in the first cell.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np

from stepgauge import load_result
from stepgauge.protocols import TaskRequest
from stepgauge.results import codec
from stepgauge.workflows.bench import bench

SIZES = (16, 64, 256, 1024)
PARSE = "import json, pathlib, sys\nfor path in pathlib.Path(sys.argv[1]).rglob('*.json'): json.loads(path.read_text())"


def write_history(root, count, step_at):
    """`both` has results beside their json files, as `bench` leaves them. `json` has only those, as Isaac Lab does."""
    real = bench("step", TaskRequest("Gauge-Cartpole", 16), output_path=root / "real")
    header, *samples = codec.encode(load_result(real.results[0].path))
    documents = json.loads(header), json.loads(real.files[0].read_text())
    items = [
        item
        for phases in (documents[0]["phases"], documents[1])
        for phase in phases
        for item in phase["measurements"] + phase["metadata"]
    ]
    rates, sizes, stamps, settings = (
        [item for item in items if item["name"].endswith(name)]
        for name in ("Mean Total FPS", "num_envs", "timestamp", "settings")
    )
    random = np.random.default_rng(0)
    for number in range(count):
        when, size = datetime(2025, 1, 1, tzinfo=timezone.utc) + timedelta(hours=number), SIZES[number % len(SIZES)]
        rate = 1e5 * random.lognormal(0, 0.026) * (0.85 if size == SIZES[0] and number >= step_at else 1)
        for found, key, value in ((rates, "value", rate), (sizes, "data", size), (stamps, "data", when.isoformat())):
            for item in found:
                item[key] = value
        for item in settings:
            item["data"]["num_envs"] = size
        documents[0]["created_at"], documents[0]["settings"]["num_envs"] = when.isoformat(), size
        documents[0]["provenance"]["git"] = {"commit": f"{number // len(SIZES):040x}"}
        both, alone = (
            root / kind / f"{when:%Y-%m-%d}" / f"benchmark_{when:%Y-%m-%d_%H-%M-%S-%f}_{number:08x}"
            for kind in ("both", "json")
        )
        for stem in (both, alone):
            stem.parent.mkdir(parents=True, exist_ok=True)
        both.with_suffix(".result").write_text("\n".join([json.dumps(documents[0]), *samples]) + "\n")
        both.with_suffix(".json").write_text(json.dumps(documents[1]))
        alone.with_suffix(".json").hardlink_to(both.with_suffix(".json"))


def timed(*words):
    """Wall seconds, CPU seconds and the output of a Python command."""
    started, before = time.perf_counter(), os.times()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=True)
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]), done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000)
    count = parser.parse_args().count
    step_at = count * 3 // 5
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_history(root, count, step_at)
        title = f"{count:,} launches"
        print(f"{title:<34}{'wall s':>8}{'CPU s':>7}{'x parsing':>11}  changes (planted: {step_at // len(SIZES)})")
        for label, folder in (("results beside their json files", root / "both"), ("json files alone", root / "json")):
            _, parsing, _ = timed("-c", PARSE, folder)
            seconds, cpu, output = timed("-m", "stepgauge", "history", folder, "--json")
            found = json.loads(output)
            assert found["launches"] == count
            changes = [point["index"] for series in found["series"] for point in series["change_points"]]
            print(f"{label:<34}{seconds:>8.1f}{cpu:>7.1f}{cpu / parsing:>11.1f}  {changes}")


if __name__ == "__main__":
    main()
