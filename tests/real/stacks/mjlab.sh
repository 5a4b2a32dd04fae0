#!/usr/bin/env bash
# mjlab 1.6 on the CPU. It pins its own MuJoCo and rsl_rl, so it has an environment to itself.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/mjlab"

install_mjlab() {
    "$ROOT/.venv/bin/python" -m venv "$PREFIX"
    "$PREFIX/bin/pip" install --quiet torch==2.13.0
    "$PREFIX/bin/pip" install --quiet --no-deps mjlab==1.6.1 rsl-rl-lib==5.4.2
    "$PREFIX/bin/pip" install --quiet prettytable tqdm tyro torchrunx warp-lang 'mujoco-warp~=3.11.0' \
        'mujoco~=3.11.0' trimesh scipy viser 'mjviser>=0.0.14,<0.0.17' mediapy imageio-ffmpeg tensordict \
        tensorboard onnxscript wandb GitPython onnx
}

install_onnxruntime() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-onnxruntime" onnxruntime flatbuffers
}

once "$PREFIX" install_mjlab
once "$PREFIX-onnxruntime" install_onnxruntime
debian libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
add_stepgauge "$PREFIX"

export PATH="$PREFIX/bin:$PATH"
export PYTHONPATH="$PREFIX-onnxruntime${PYTHONPATH:+:$PYTHONPATH}"
exec python "$@"
