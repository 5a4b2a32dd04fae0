#!/usr/bin/env bash
# The checkers of GitHub's and GitLab's workflow files, beside the project's own environment.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/ci"

install_checkers() {
    conda_forge "$PREFIX" actionlint shellcheck check-jsonschema
}

once "$PREFIX" install_checkers
export PATH="$ROOT/.venv/bin:$PATH:$PREFIX/bin"
exec python "$@"
