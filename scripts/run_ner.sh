#!/usr/bin/env bash
# Fine-tunes a tagger of named entities on Ascend.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch ner Ascend "[DEVICE_ID]" "$@"
