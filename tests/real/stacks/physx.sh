#!/usr/bin/env bash
# Isaac Lab 3.0 with PhysX as well as Newton, on the CPU and without Kit: physics=ovphysx.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/physx"
ROBOTS="$(dirname "$0")/robots.sh"

install_physx() {
    bash "$ROBOTS" -m pip install --quiet --no-deps --target "$PREFIX" ovphysx==0.6.4.72118723 ovstage==0.2.1.385922
}

once "$PREFIX" install_physx
bash "$ROBOTS" -c ''  # Whatever it has to install, while there is still a network.

export PYTHONPATH="$PREFIX${PYTHONPATH:+:$PYTHONPATH}"
# PhysX brings Omniverse's client libraries, which are given no network to reach.
exec unshare --net bash "$ROBOTS" "$@"
