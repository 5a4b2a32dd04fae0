#!/usr/bin/env bash
# The oldest and the newest Python and NumPy that the core supports, with no extra and no compiler.
source "$(dirname "$0")/common.sh"
export OLD_ENV="$STACKS/core-3.10" NEW_ENV="$STACKS/core-3.13"

install_old() {
    conda_forge "$OLD_ENV" python=3.10 pip
    "$OLD_ENV/bin/pip" install --quiet 'numpy==1.26.*' hypothesis pytest pytest-timeout tensorboard
}

install_new() {
    conda_forge "$NEW_ENV" python=3.13 pip
    "$NEW_ENV/bin/pip" install --quiet 'numpy>=2' hypothesis pytest pytest-timeout tensorboard
}

once "$OLD_ENV" install_old
once "$NEW_ENV" install_new
exec "$ROOT/.venv/bin/python" "$@"
