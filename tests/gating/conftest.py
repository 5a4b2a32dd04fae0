import pytest


@pytest.fixture(autouse=True)
def own_machine_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPGAUGE_LOCK", str(tmp_path / ".lock"))
