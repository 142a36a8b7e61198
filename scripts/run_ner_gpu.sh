#!/usr/bin/env bash
# Fine-tunes a tagger of named entities on a GPU.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch ner GPU "[DEVICE_ID]" "$@"
