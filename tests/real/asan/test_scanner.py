"""The C scanner under sanitizers, and the install that has to do without it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[3]
SOURCE = (ROOT / "src/stepgauge/runs/_scan.c").read_text()


def fuzz_sanitized(folder, source, rounds, *flags):
    (folder / "_scan.c").write_text(source)
    checks = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    include = f"-I{sysconfig.get_path('include')}"
    compiler = ["gcc", "-g", "-O1", "-shared", "-fPIC", include, *checks, *flags, "_scan.c", "-o", "_scan.so"]
    subprocess.run(compiler, cwd=folder, check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    program = f"import _scan, support.scanner_fuzzing as fuzzing; print(fuzzing.fuzz(_scan.scan, {rounds}, seed=1))"
    environment = {**os.environ, **settings, "PYTHONPATH": str(ROOT / "tests")}
    return subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("rounds", "flags"), [(20_000, []), (3000, ["-DPORTABLE_CRC"])])
def test_fuzzing_finds_nothing(tmp_path, rounds, flags):
    done = fuzz_sanitized(tmp_path, SOURCE, rounds, *flags)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > rounds


def test_fuzzing_finds_a_planted_read_of_one_byte_too_many(tmp_path):
    faulty = SOURCE.replace("size > length(*rest) - 16", "size > length(*rest) - 15")
    assert faulty != SOURCE
    assert "heap-buffer-overflow" in fuzz_sanitized(tmp_path, faulty, 20_000).stderr


@pytest.mark.parametrize(("compiler", "is_built"), [("gcc", True), ("/no/such/compiler", False)])
def test_the_wheel_builds_with_and_without_a_compiler(tmp_path, compiler, is_built):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "-m", "build", "--no-isolation"]  # The wheel is built from the source archive.
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "CC": compiler}, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert ("stepgauge/runs/_scan.abi3.so" in archive.namelist()) == is_built
        archive.extractall(tmp_path / "site")
    program = "from stepgauge.runs.events import scan; print(scan.__module__)"
    used = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site", text=True)
    assert ("scan_python" not in used) == is_built
