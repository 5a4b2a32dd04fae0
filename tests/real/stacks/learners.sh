#!/usr/bin/env bash
# The four RL libraries on Isaac Lab. It is Isaac Lab's stack under another name, so that the two can run side by side.
exec bash "$(dirname "$0")/isaaclab.sh" "$@"
