"""How long a report of 100 runs of 100,000 points takes to open in Chromium, beside Plotly with the same lines.

    bash tests/real/stacks/browser.sh benchmarks/page_speed.py

It takes about a minute, and needs 700 MB of temporary space. "Open" runs from the start of navigation to the frame
after the chart of all runs has been scrolled to and drawn. Plotly is given the points that the report holds, not all
ten million, and draws no tables.
"""

import argparse
import shutil
import statistics
import struct
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import plotly.graph_objects as plotly
import psutil
from event_reader import FIRST_STEP, checksums
from playwright.sync_api import sync_playwright
from tensorboard.compat.proto.event_pb2 import Event

from stepgauge.workflows.report.page import report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.pages import Page

DRAWN = """async (selector) => {
  const frame = () => new Promise(requestAnimationFrame);
  document.querySelector("#curves .chart")?.scrollIntoView();
  while (!document.querySelector(selector)) await frame();
  await frame();
  await frame();
  return performance.now() / 1000;
}"""


def write_run(folder, number, points):
    """A noisy reward curve, from a template because `SummaryWriter` would take many minutes."""
    event = Event(
        wall_time=1.7e9, step=FIRST_STEP, summary={"value": [{"tag": "Train/mean_reward", "simple_value": 1}]}
    )
    rows = np.tile(np.frombuffer(event.SerializeToString(), np.uint8), (points, 1))
    steps, random = FIRST_STEP + np.arange(points), np.random.default_rng(number)
    rewards = random.uniform(5, 10) * -np.expm1(-5 * np.arange(points) / points) + random.normal(0, 0.3, points)
    rows[:, 10:13] = np.stack([steps & 127 | 128, steps >> 7 & 127 | 128, steps >> 14], axis=1)
    rows[:, -4:] = rewards.astype("<f4").view(np.uint8).reshape(-1, 4)
    length = np.frombuffer(struct.pack("<Q", rows.shape[1]), np.uint8)[None]
    header = np.tile(np.hstack([length, checksums(length)]), (points, 1))
    (folder / "params").mkdir(parents=True)
    (folder / "params/agent.yaml").write_text(f"seed: {number}\nlearning_rate: {10.0 ** -(2 + number % 3)}\n")
    (folder / "events.out.tfevents.1700000000.host.1.0").write_bytes(
        np.hstack([header, rows, checksums(rows)]).tobytes()
    )


def write_peer(page, path):
    chart = Page(page).charts["curves"]["Reward"][0]
    figure = plotly.Figure()
    for trace in chart["traces"]:
        band = {"x": trace["x"] + trace["x"][::-1], "y": trace["high"] + trace["low"][::-1]}
        figure.add_scatter(**band, fill="toself", mode="none", opacity=0.1, showlegend=False)
        figure.add_scatter(x=trace["x"], y=trace["y"], mode="lines", name=trace["name"])
    figure.write_html(path, include_plotlyjs=True)
    return path


def cpu_seconds():
    """By process, of the browser and its driver. Unlike wall time, it hardly grows on a busy machine."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found[process.pid] = sum(process.cpu_times()[:2])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        for number in range(args.runs):
            write_run(Path(scratch, "logs", f"run_{number:03}"), number, args.points)
        started = time.process_time()
        page = report(Path(scratch, "logs"), Path(scratch, "page.html")).path
        print(
            f"{args.runs} runs of {args.points:,} points; writing took {time.process_time() - started:.1f} CPU seconds"
        )
        sides = {
            "stepgauge": (page, "#curves canvas"),
            "Plotly": (write_peer(page, Path(scratch, "peer.html")), ".js-line"),
        }
        seconds, work = ({name: [] for name in sides} for _ in range(2))
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for _ in range(args.rounds):
            for name, (path, selector) in sides.items():
                tab = browser.new_page(viewport={"width": 1280, "height": 900})
                before = cpu_seconds()
                tab.goto(path.as_uri(), timeout=0)
                seconds[name].append(tab.evaluate(DRAWN, selector))
                work[name].append(sum(used - before.get(pid, 0) for pid, used in cpu_seconds().items()))
                tab.close()
        ours = statistics.median(seconds["stepgauge"])
        print(f"{'':<10}{'size':>9}{'open, median':>14}{'slowest':>9}{'ratio':>7}{'CPU':>9}")
        for name, times in seconds.items():
            median, megabytes = statistics.median(times), sides[name][0].stat().st_size / 1e6
            opening = f"{median:>12.2f} s{max(times):>7.2f} s{median / ours:>7.1f}"
            print(f"{name:<10}{megabytes:>6.2f} MB{opening}{statistics.median(work[name]):>7.2f} s")


if __name__ == "__main__":
    main()
