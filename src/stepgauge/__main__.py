"""`python -m stepgauge`."""

import os
import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False) and sys.path[0] == os.getcwd():
        del sys.path[0]  # Python put it there. It may be somebody else's run, with a `yaml.py` in it.

    from stepgauge.cli.main import main

    sys.exit(main())
