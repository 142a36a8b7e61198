#!/usr/bin/env bash
# Pretrains on the Ascend devices of a rank table. Run it on each of the table's hosts.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
launch pretrain Ascend "DATA_DIR RANK_TABLE_FILE" "$@"
