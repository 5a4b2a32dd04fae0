#!/usr/bin/env bash
# The development environment, for running the manual's commands. A block that needs another stack names it.
source "$(dirname "$0")/common.sh"
export PATH="$ROOT/.venv/bin:$PATH"
exec python "$@"
