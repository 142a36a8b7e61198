#!/usr/bin/env bash
# Scores a pretrained model on Ascend: give --model and --eval_file.
source "$(dirname "$(readlink -f "$0")")/launch.sh"
command=pretrain form="--model MODEL --eval_file FILE"
# With no file at all, run_pretrain.py would train on its sample.
[[ " $* " =~ \ (--eval_|--config_path|--help|-h\ ) ]] || refuse "there is nothing to score."
launch pretrain Ascend "" "$@"
