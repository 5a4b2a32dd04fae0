"""`python -m stepgauge`."""

import sys

from stepgauge.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
