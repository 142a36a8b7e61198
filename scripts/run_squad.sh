#!/usr/bin/env bash
# Fine-tunes question answering on Ascend.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch squad Ascend "[DEVICE_ID]" "$@"
