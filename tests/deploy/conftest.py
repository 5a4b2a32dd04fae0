import numpy as np
import pytest

import stepgauge


@pytest.fixture(scope="session")
def walker(tmp_path_factory):
    for module in ("torch", "mujoco", "onnxruntime"):
        pytest.importorskip(module)
    from support.deploy import walker_bundle

    return walker_bundle(tmp_path_factory.mktemp("bundles") / "walker")


@pytest.fixture(scope="session")
def own_run(walker):
    from support.deploy import drive

    return drive(walker, seconds=1)


@pytest.fixture
def reference(walker):
    return dict(np.load(walker / "reference.npz"))


@pytest.fixture
def check(walker, tmp_path):
    """Verify a log that is given as arrays."""

    def run(columns, bundle=walker, **options):
        np.savez(tmp_path / "log.npz", **columns)
        return stepgauge.verify(bundle, log=tmp_path / "log.npz", **options)

    return run
