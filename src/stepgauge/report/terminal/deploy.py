"""What `export` wrote, and what `verify` found."""

from __future__ import annotations

import shlex
from collections import Counter
from pathlib import Path

from stepgauge.base import units
from stepgauge.deploy.findings import Verification, listed
from stepgauge.deploy.manifest import Manifest
from stepgauge.report.bundle import prediction_text, rate_text
from stepgauge.report.terminal.screen import Screen


def show_export(screen: Screen, bundle: Path, manifest: Manifest, steps: int, error: float) -> None:
    screen.line(f"Exported {manifest.source['checkpoint']} to {bundle}", "bold green")
    driven = [
        f"{units.count(count, 'joint')} under {kind} control" for kind, count in Counter(manifest.controls).items()
    ]
    fields = [
        ("task", f"{manifest.task}, at {rate_text(manifest)}" if manifest.control_dt else manifest.task),
        ("observations", f"{manifest.num_observations}, in {units.count(len(manifest.observations), 'term')}"),
        ("actions", ", ".join(driven) or manifest.num_actions),
        ("undescribed", ", ".join(manifest.undescribed)),
        ("graph", f"within {error:.1e} of the checkpoint over {units.count(steps, 'step')}"),
        ("MuJoCo model", manifest.model and manifest.model["file"]),
        ("its one-step check", manifest.model and prediction_text(manifest.model)),
        ("motion", manifest.motion and manifest.motion.file),
        ("to check a controller", shlex.join(["stepgauge", "verify", str(bundle), "--log", "LOG"])),
    ]
    screen.fields(pair for pair in fields if pair[1])


def show_verification(screen: Screen, verification: Verification) -> None:
    """Print the verdict, each finding in the order of the stages, and then what was and was not looked at."""
    compared, parts = len(verification.compared), len(verification.parts)
    if verification.verdict == "mismatch":
        screen.line(f"Mismatch: {units.count(len(verification.findings), 'finding')}", "bold red")
        screen.fields((finding.kind, finding.message) for finding in verification.findings)
    elif verification.not_understood:
        screen.line("Inconclusive: some of the input could not be understood or compared", "bold yellow")
    elif verification.verdict == "inconclusive":
        screen.line(f"Inconclusive: the input covers none of the bundle's {parts} parts", "bold yellow")
    elif compared == parts:
        screen.line(f"Match in all {parts} parts of the bundle", "bold green")
    else:
        screen.line(f"Match in {compared} of the bundle's {parts} parts", "bold green")
        screen.fields([("not compared", listed(verification.not_compared))])
    for title, lines in (
        ("Not understood", verification.not_understood),
        ("Checked", verification.checked),
        ("Unchecked", verification.unchecked),
    ):
        if lines:
            screen.heading(title)
        for line in lines:
            screen.line(f"  {line}")
