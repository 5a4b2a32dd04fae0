#!/usr/bin/env bash
# The development environment in a mount namespace of its own, where tests can mount a small disk and fill it.
source "$(dirname "$0")/common.sh"
exec unshare --mount "$ROOT/.venv/bin/python" "$@"
