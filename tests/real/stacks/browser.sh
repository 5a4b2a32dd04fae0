#!/usr/bin/env bash
# Debian's Chromium, and Playwright to drive it from the project's own environment. Playwright's download of a
# browser is not used. Plotly is the peer in benchmarks/page_speed.py.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/browser"

install_playwright() {
    "$ROOT/.venv/bin/python" -m pip install --quiet --target "$PREFIX" playwright plotly
}

command -v chromium > /dev/null || debian chromium fonts-inter fonts-dejavu-core
once "$PREFIX" install_playwright

export PYTHONPATH="$PREFIX${PYTHONPATH:+:$PYTHONPATH}"
exec "$ROOT/.venv/bin/python" "$@"
