#!/usr/bin/env bash
# Pretrains on several GPUs of this host.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch pretrain GPU "DEVICE_NUM EPOCH_SIZE DATA_DIR [SCHEMA_DIR]" "$@"
