import os
import sys
import types


class AppLauncher:
    """Makes `omni` importable, as starting Kit does. Closing ends the process if STAND_IN_CRASHES is set."""

    def __init__(self, launcher_args):
        assert "omni" not in sys.modules, "Kit can be started only once"
        assert launcher_args["headless"] is True
        sys.modules["omni"] = types.ModuleType("omni")
        self.app = types.SimpleNamespace(close=self._close)

    def _close(self):
        if os.environ.get("STAND_IN_CRASHES"):
            os.abort()
