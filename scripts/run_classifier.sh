#!/usr/bin/env bash
# Fine-tunes a classifier on Ascend.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch classifier Ascend "[DEVICE_ID]" "$@"
