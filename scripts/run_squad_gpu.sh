#!/usr/bin/env bash
# Fine-tunes question answering on a GPU.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch squad GPU "[DEVICE_ID]" "$@"
