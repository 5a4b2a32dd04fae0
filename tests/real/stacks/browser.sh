#!/usr/bin/env bash
# Debian's Chromium and Firefox, and Playwright to drive them from the project's own environment. Playwright's download
# of a browser is not used. Plotly is the peer in benchmarks/page_speed.py.
source "$(dirname "$0")/common.sh"
PREFIX="$STACKS/browser"

# Later versions of Playwright send a command that this Firefox does not know.
install_playwright() {
    "$ROOT/.venv/bin/python" -m pip install --quiet --target "$PREFIX" playwright==1.60.0 plotly
}

command -v chromium > /dev/null || debian chromium fonts-inter fonts-dejavu-core
command -v firefox-esr > /dev/null || debian firefox-esr libavcodec59  # It plays H.264 only through that.
once "$PREFIX" install_playwright

export PYTHONPATH="$PREFIX${PYTHONPATH:+:$PYTHONPATH}"
exec "$ROOT/.venv/bin/python" "$@"
