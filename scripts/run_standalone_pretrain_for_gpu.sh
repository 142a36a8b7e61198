#!/usr/bin/env bash
# Pretrains on one GPU.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch pretrain GPU "DEVICE_ID EPOCH_SIZE DATA_DIR [SCHEMA_DIR]" "$@"
