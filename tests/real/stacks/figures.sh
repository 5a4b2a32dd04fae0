#!/usr/bin/env bash
# The development environment, for starting the scripts in benchmarks/. One that needs another stack names it.
source "$(dirname "$0")/common.sh"
exec "$ROOT/.venv/bin/python" "$@"
