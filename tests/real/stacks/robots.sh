#!/usr/bin/env bash
# Isaac Lab with what its terrains need, for its stock legged tasks.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/robots"
ISAACLAB="$(dirname "$0")/isaaclab.sh"

install_terrains() {
    bash "$ISAACLAB" -m pip install --quiet --no-deps --target "$PREFIX" trimesh
}

once "$PREFIX" install_terrains

export PYTHONPATH="$PREFIX${PYTHONPATH:+:$PYTHONPATH}"
exec bash "$ISAACLAB" "$@"
