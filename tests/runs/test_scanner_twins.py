import pytest

from support.scanner_fuzzing import fuzz


def test_the_twins_agree_on_mutated_records():
    compiled = pytest.importorskip("stepgauge.runs._scan", reason="stepgauge was installed without a compiler")
    assert fuzz(compiled.scan, rounds=2000) > 2000
