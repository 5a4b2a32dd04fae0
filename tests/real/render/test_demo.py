"""The README's first command, in full."""

import subprocess
from pathlib import Path

from stepgauge.results.ranking import find_rankings

ROOT = Path(__file__).parents[3]


def test_the_demo_learns_to_dig_and_films_its_pick():
    printed = subprocess.run(["make", "demo"], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    ranking = find_rankings(ROOT / "outputs/demo")[-1]
    assert f"Recommended: {Path(ranking.pick).name}" in printed
    assert ranking.confirmation.value >= 0.85
    assert ranking.pick_scores["outcome_rates"]["full"]["value"] >= 0.4
    assert "data:video/mp4" in (ROOT / "outputs/demo/report.html").read_text()
