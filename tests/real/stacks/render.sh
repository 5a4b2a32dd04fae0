#!/usr/bin/env bash
# Software OpenGL through EGL and OSMesa, an X server for live windows, and what Gymnasium's envs draw with.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/render"

install_render() {
    "$ROOT/.venv/bin/python" -m pip install --quiet --no-deps --target "$PREFIX" pygame-ce imageio
}

debian libegl1 libegl-mesa0 libgl1 libglx-mesa0 libgl1-mesa-dri libosmesa6 xvfb
once "$PREFIX" install_render

export PYTHONPATH="$PREFIX"
unset DISPLAY MUJOCO_GL
exec "$ROOT/.venv/bin/python" "$@"
