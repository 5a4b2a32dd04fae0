"""A fingerprint of the code behind a task, so that saved episodes are not reused once it has changed."""

from __future__ import annotations

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from stepgauge import __version__

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_CALLERS = ("__main__", "stepgauge")
"""Which of stepgauge's modules are loaded depends on the command, so those that simulate count, loaded or not."""


def code_hash() -> str:
    """Of every installed package's version, and of the loaded source files that no version vouches for."""
    folders = [Path(entry) for entry in sys.path if entry.endswith(_PACKAGE_FOLDERS)]
    installed = sorted({path.name for folder in folders for path in folder.glob("*.dist-info")})
    digest = hashlib.sha256(repr((__version__, installed)).encode())
    package = Path(__file__).parents[1]
    for source in sorted([*package.glob("sims/**/*.py"), package / "deploy/pipeline.py"]):
        digest.update(source.read_bytes())
    standard_library = str(Path(hashlib.__file__).parent)
    for name, module in sorted(sys.modules.copy().items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name.partition(".")[0] in _CALLERS or not isinstance(file, str) or not file.endswith(".py"):
            continue
        if not file.startswith(standard_library) and not any(folder in file for folder in _PACKAGE_FOLDERS):
            with suppress(OSError):
                digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:16]
