"""`read_scalars` beside TensorBoard's two readers on two million scalars, and alone on ten times as many.

    python benchmarks/event_reader.py

It takes about two minutes, most of it `EventAccumulator`'s, and needs 1.5 GB of temporary space. Each reading has a
process of its own. Times are CPU seconds, and neither they nor the memory count starting Python and importing.
"""

import argparse
import json
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import CRC_TABLE
from tensorboard_data_server import server_binary

TAGS = [f"Episode_Reward/term_{number:02}_l2" for number in range(25)]
FIRST_STEP = 2**14  # Every step then takes three bytes, so that all records are of one size.

PROGRAM = """
import json, sys, time, psutil
{imports}
def peak():  # ru_maxrss would include the parent's.
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
before, start = psutil.Process().memory_info().rss, time.process_time()
{read}
print(json.dumps([time.process_time() - start, peak() - before, points]))
"""
READ = "points = sum(map(len, read_scalars(sys.argv[1]).values()))"
IMPORT = "from stepgauge import read_scalars; import stepgauge.runs.folder"
PROGRAMS = {
    "stepgauge": PROGRAM.format(imports=IMPORT, read=READ),
    "stepgauge without C": PROGRAM.format(imports=f"sys.modules['stepgauge.runs._scan'] = None; {IMPORT}", read=READ),
    "EventAccumulator": PROGRAM.format(
        imports="from tensorboard.backend.event_processing.event_accumulator import EventAccumulator",
        read="log = EventAccumulator(sys.argv[1], size_guidance={'scalars': 0}).Reload()\n"
        "points = sum(len(log.Scalars(tag)) for tag in log.Tags()['scalars'])",
    ),
}


def checksums(rows):
    """The masked CRC-32C of each row of bytes, as four bytes."""
    table, crc = np.array(CRC_TABLE, np.uint32), np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for column in rows.T:
        crc = table[(crc ^ column) & 0xFF] ^ crc >> 8
    return ((~crc >> 15 | ~crc << 17) + np.uint32(0xA282EAD8)).astype("<u4").view(np.uint8).reshape(-1, 4)


def write_log(folder, scalars):
    """The file that `SummaryWriter.add_scalar` would write, made from a template because that takes minutes."""
    events = [Event(wall_time=1.7e9, step=FIRST_STEP, summary={"value": [{"tag": t, "simple_value": 1}]}) for t in TAGS]
    template = np.array([list(event.SerializeToString()) for event in events], np.uint8)
    length = np.frombuffer(struct.pack("<Q", template.shape[1]), np.uint8)[None]
    header = np.hstack([length, checksums(length)])
    random = np.random.default_rng(0)
    folder.mkdir()
    with open(folder / "events.out.tfevents.1700000000.host.1.0", "wb") as stream:
        for block in np.array_split(FIRST_STEP + np.arange(scalars // len(TAGS)), -(-scalars // 20_000)):
            steps, rows = np.repeat(block, len(TAGS)), np.tile(template, (len(block), 1))
            rows[:, 10:13] = np.stack([steps & 127 | 128, steps >> 7 & 127 | 128, steps >> 14], axis=1)
            rows[:, -4:] = random.standard_normal(len(rows), np.float32).view(np.uint8).reshape(-1, 4)
            stream.write(np.hstack([header.repeat(len(rows), axis=0), rows, checksums(rows)]).tobytes())
    return folder


def in_python(name, folder, scalars):
    done = subprocess.run([sys.executable, "-c", PROGRAMS[name], folder], capture_output=True, text=True, check=True)
    seconds, memory, points = json.loads(done.stdout)
    if points != scalars:
        sys.exit(f"{name} read {points:,} of {scalars:,} points.")
    return seconds, memory


def in_rust(folder):
    flags = ["--host", "127.0.0.1", "--port", "0", "--reload", "once", "--samples-per-plugin", "scalars=all", "-v"]
    command = [server_binary(), "--logdir", folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not any("Finished load cycle" in line for line in server.stderr):
                sys.exit("TensorBoard's data server ended before it had loaded the file.")
            status = Path(f"/proc/{server.pid}/status").read_text()
            return sum(psutil.Process(server.pid).cpu_times()[:2]), int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
        finally:
            server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scalars", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=5, help="of the fast readers; the two slow ones run once")
    parser.add_argument("--fast-only", action="store_true", help="leave out the two slow readers")
    args = parser.parse_args()
    scalars = args.scalars // len(TAGS) * len(TAGS)
    results = {"stepgauge": [], "TensorBoard's Rust reader": [], "stepgauge, 10 times the scalars": []}
    with tempfile.TemporaryDirectory() as scratch:
        small, large = write_log(Path(scratch, "small"), scalars), write_log(Path(scratch, "large"), 10 * scalars)
        print(f"{scalars:,} scalars in {next(small.iterdir()).stat().st_size / 1e6:.0f} MB; medians of {args.rounds}")
        for turn in range(args.rounds):
            readings = (
                in_python("stepgauge", small, scalars),
                in_rust(small),
                in_python("stepgauge", large, 10 * scalars),
            )
            for samples, reading in zip(results.values(), readings, strict=True):
                samples.append(reading)
            if turn == args.rounds // 2 and not args.fast_only:
                slow = {name: [in_python(name, small, scalars)] for name in ("stepgauge without C", "EventAccumulator")}
    results |= {} if args.fast_only else slow
    ours = statistics.median(seconds for seconds, _ in results["stepgauge"])
    print(f"{'Reader':<34}{'CPU s':>8}{'Against stepgauge':>19}{'Peak MB':>9}")
    for name, samples in results.items():
        seconds, memory = map(statistics.median, zip(*samples, strict=True))
        print(f"{name:<34}{seconds:>8.3f}{seconds / ours:>18.1f}x{memory / 1e6:>9.0f}")


if __name__ == "__main__":
    main()
