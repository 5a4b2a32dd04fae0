#!/usr/bin/env bash
# Nsight Systems beside Isaac Lab. It comes inside conda-forge's Nsight Compute, and runs without a GPU.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/nsys"
PEERS="$STACKS/nsys-peers"
ISAACLAB="$(dirname "$0")/isaaclab.sh"

install_nsys() {
    conda_forge "$PREFIX" --no-deps nsight-compute=2026.1.0.9
}

# What benchmarks/tracing.py measures against. Nsight Systems' own function trace needs nvtx. They stay out of
# Isaac Lab's environment, and join it through PYTHONPATH.
install_peers() {
    bash "$ISAACLAB" -m pip install --quiet --target "$PEERS" nvtx viztracer==1.1.1
}

once "$PREFIX" install_nsys
once "$PEERS" install_peers

export PATH="$PREFIX/nsight-compute-2026.1.0/host/target-linux-x64:$PATH"
export PYTHONPATH="$PEERS${PYTHONPATH:+:$PYTHONPATH}"
exec bash "$ISAACLAB" "$@"
