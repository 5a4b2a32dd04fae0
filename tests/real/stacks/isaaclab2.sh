#!/usr/bin/env bash
# The wheels of Isaac Lab 2.3.2 and 2.2.0, each with its own rsl_rl, over a stand-in for Isaac Sim. They need the
# development environment's Python 3.11. ISAACLAB_VERSION chooses one, and the tests start both.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/isaaclab2"
export PATH="$ROOT/.venv/bin:$PATH"

install_isaaclab2() {
    add() { python -m pip install --quiet --no-deps --no-compile --target "$PREFIX/$1" "${@:2}"; }
    add common numpy==1.26.4 gymnasium==1.2.0 warp-lang==1.8.1 prettytable==3.3.0 wcwidth toml flatdict trimesh \
        ml_dtypes==0.5.3
    add 2.2.0 isaaclab==2.2.0 rsl-rl-lib==2.3.3
    add 2.3.2 isaaclab==2.3.2 rsl-rl-lib==3.0.1
}

once "$PREFIX" install_isaaclab2

export ISAACLAB_WHEELS="$PREFIX"
export PYTHONPATH="$PREFIX/${ISAACLAB_VERSION:-2.3.2}:$PREFIX/common:$ROOT/tests/support/kit${PYTHONPATH:+:$PYTHONPATH}"
exec python "$@"
