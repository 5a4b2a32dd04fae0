#!/usr/bin/env bash
# Isaac Lab 3.0 without Kit, on Newton physics and the CPU.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/isaaclab"

install_isaaclab() {
    conda_forge "$PREFIX" python=3.12 pip 'pytorch=2.10.0=cpu_generic*'
    # torch is named again, or tensordict would replace it with a CUDA build.
    "$PREFIX/bin/pip" install --quiet torch==2.10.0 warp-lang==1.17.0 'newton[sim]==1.6.1' usd-exchange==3.0.1 \
        newton-usd-schemas gymnasium lazy_loader hydra-core prettytable psutil tqdm rich rsl-rl-lib==5.5.1 pytest
    "$PREFIX/bin/pip" install --quiet --no-deps isaaclab==3.0.0
}

install_viewer() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-viewer" 'pyglet>=2.1.6,<3' imageio-ffmpeg
}

# The other RL libraries that Isaac Lab ships, and its exporter. Their pins would move Isaac Lab's own.
install_learners() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-learners" skrl==2.1.1 stable-baselines3==2.9.2 \
        rl-games==1.6.5 tensorboardX setproctitle gym gym-notices leapp==0.7.2 onnxruntime safetensors fast-sugiyama \
        flatbuffers
}

install_sb3_contrib() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-sb3-contrib" sb3-contrib==2.9.2
}

# What Isaac Lab 2.2 ships. A test that wants them puts $OLDER_LEARNERS first on its PYTHONPATH.
install_older_learners() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-older-learners" skrl==1.4.3 rsl-rl-lib==2.3.3
}

# What Isaac Lab 2.3 ships, for the tests that put $RSL_RL_3 first on their PYTHONPATH.
install_rsl_rl_3() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-rsl-rl-3" rsl-rl-lib==3.1.2
}

# The peer in benchmarks/gating_interleave.py.
install_pyperf() {
    "$PREFIX/bin/pip" install --quiet --no-deps --target "$PREFIX-pyperf" pyperf
}

once "$PREFIX" install_isaaclab
once "$PREFIX-pyperf" install_pyperf
once "$PREFIX-learners" install_learners
once "$PREFIX-sb3-contrib" install_sb3_contrib
once "$PREFIX-older-learners" install_older_learners
once "$PREFIX-rsl-rl-3" install_rsl_rl_3
once "$PREFIX-viewer" install_viewer
debian libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
add_stepgauge "$PREFIX"

# Isaac Lab would otherwise fetch its assets from a remote server.
export ISAACSIM_ASSET_ROOT="$ROOT/tests/fixtures/isaaclab-assets"
export NEWTON_ASSET_DIR="$ISAACSIM_ASSET_ROOT"
export PATH="$PREFIX/bin:$PATH"
export OLDER_LEARNERS="$PREFIX-older-learners"
export RSL_RL_3="$PREFIX-rsl-rl-3"
export PYTHONPATH="$PREFIX-learners:$PREFIX-sb3-contrib:$PREFIX-viewer:$PREFIX-pyperf${PYTHONPATH:+:$PYTHONPATH}"
exec python "$@"
