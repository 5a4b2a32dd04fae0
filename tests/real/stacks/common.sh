# Shared by the stack scripts. Each installs its stack once, then runs the stack's Python with the script's
# arguments:  bash tests/real/stacks/isaaclab.sh -m stepgauge tasks
set -euo pipefail

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)"
STACKS="${STEPGAUGE_STACKS:-${XDG_CACHE_HOME:-$HOME/.cache}/stepgauge-stacks}"
mkdir -p "$STACKS"

export WANDB_MODE=disabled
export WARP_CACHE_PATH="$STACKS/warp-cache"

# once PREFIX FUNCTION: run FUNCTION to fill PREFIX, unless this very recipe already has.
once() {
    local prefix="$1" recipe
    recipe="$(declare -f "$2")"
    (
        flock 9
        if [[ "$(cat "$prefix/.recipe" 2>/dev/null)" != "$recipe" ]]; then
            echo "Installing $prefix" >&2
            rm -rf "$prefix"
            "$2" >&2
            mkdir -p "$prefix"
            echo "$recipe" > "$prefix/.recipe"
        fi
    ) 9> "$prefix.lock"
}

# conda_forge PREFIX ARGUMENT...: create an environment from conda-forge.
conda_forge() {
    command -v micromamba > /dev/null || { echo "This stack needs micromamba on the PATH." >&2; return 1; }
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# debian PACKAGE...: install those that are missing. Needs root.
debian() {
    (
        flock 9
        if [[ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" != installed ]]; then
            apt-get update -qq
            DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
        fi
    ) 9> "$STACKS/apt.lock" >&2
}

# add_stepgauge PREFIX: install this checkout into a stack, and fail if that changes any installed version.
add_stepgauge() {
    (
        flock 9
        local stamp before changed
        stamp="$ROOT $(cksum < "$ROOT/pyproject.toml")"
        [[ "$(cat "$1/.stepgauge" 2>/dev/null)" == "$stamp" ]] && exit
        before="$("$1/bin/python" -m pip list --format freeze --exclude stepgauge | sort)"
        "$1/bin/python" -m pip install --quiet -e "$ROOT" pytest pytest-timeout >&2
        changed="$(comm -23 <(echo "$before") <("$1/bin/python" -m pip list --format freeze | sort))"
        [[ -z "$changed" ]] || { echo "Installing stepgauge changed: $changed" >&2; exit 1; }
        echo "$stamp" > "$1/.stepgauge"
    ) 9> "$STACKS/checkout.lock"
}
