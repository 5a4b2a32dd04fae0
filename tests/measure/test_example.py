import subprocess
import sys
from pathlib import Path


def test_the_library_example_runs(tmp_path):
    script = Path(__file__).parents[2] / "examples/benchmark_library.py"
    printed = subprocess.check_output([sys.executable, script, tmp_path], text=True)
    assert "Garbage Collections" in printed
    assert "runtime,Mean Total FPS," in next(tmp_path.glob("*_table.csv")).read_text()
