#!/usr/bin/env bash
# GCC's AddressSanitizer and UndefinedBehaviorSanitizer, for the C event scanner.
source "$(dirname "$0")/common.sh"

debian gcc libc6-dev
exec "$ROOT/.venv/bin/python" "$@"
