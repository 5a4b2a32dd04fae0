"""Checking a controller against a bundle. Nothing here needs a simulator or torch."""

from __future__ import annotations

from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, absolute_path
from stepgauge.deploy.bundle import load_bundle
from stepgauge.deploy.check_config import check_config
from stepgauge.deploy.check_log import check_log
from stepgauge.deploy.configs import read_settings
from stepgauge.deploy.findings import Verification, bundle_parts
from stepgauge.deploy.layout import REFERENCE
from stepgauge.deploy.logs import read_log
from stepgauge.deploy.recording import Recording

TOLERANCE = 1e-4


def verify(
    bundle: StrPath, *, config: StrPath | None = None, log: StrPath | None = None, tolerance: float = TOLERANCE
) -> Verification:
    """Compare a controller's settings, its log or both with a bundle, as `stepgauge verify` does.

    Args:
        bundle: The folder that `export` wrote.
        config: A manifest, unitree_rl_lab's `deploy.yaml`, rl_sar's `config.yaml`, or an ONNX file of mjlab's.
        log: An `.npz` or CSV file. With neither this nor `config`, the bundle's own reference trace is replayed.
        tolerance: How far a logged value may be off beyond its rounding. For values above 1 it is relative.
    """
    require_positive(tolerance=tolerance)
    opened = load_bundle(bundle)
    opened.require_graph()
    found = Verification(opened.path, parts=bundle_parts(opened.manifest))
    if config is not None:
        settings = read_settings(absolute_path(config), opened.manifest)
        try:
            check_config(opened, settings, found)
        except InputError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"{config} has a value of the wrong kind: {error!s:.200}.", "Correct it there.") from error
    if log is not None or config is None:
        logged = read_log(opened.path / REFERENCE if log is None else absolute_path(log), opened, found.warnings)
        check_log(Recording(opened, logged, tolerance), found)
    return found
