#!/usr/bin/env bash
# Fine-tunes a classifier on a GPU.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch classifier GPU "[DEVICE_ID]" "$@"
