#!/usr/bin/env bash
# An environment with the demo's dependencies and no stepgauge, for the tests to install what a user would.
source "$(dirname "$0")/common.sh"
export USER_ENV="$STACKS/package"

install_user_env() {
    "$ROOT/.venv/bin/python" -m venv "$USER_ENV"
    "$USER_ENV/bin/pip" install --quiet torch==2.13.0
}

once "$USER_ENV" install_user_env
exec "$ROOT/.venv/bin/python" "$@"
