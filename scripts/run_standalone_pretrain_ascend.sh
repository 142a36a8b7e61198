#!/usr/bin/env bash
# Pretrains on one Ascend device.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch pretrain Ascend "DEVICE_ID EPOCH_SIZE DATA_DIR [SCHEMA_DIR]" "$@"
