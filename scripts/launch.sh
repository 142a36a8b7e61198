#!/usr/bin/env bash
# What the run_*.sh launchers share: it turns the model zoo's positional arguments into flags.
# They source it, then call: launch COMMAND DEVICE "ARGUMENT [OPTIONAL_ARGUMENT] ..." "$@"
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

usage() {
    echo "usage: bash $0 ${form:+$form }[flags]"
    echo "Flags are those of run_$command.py, such as --dry_run, --device_target CPU and --output_dir."
}

refuse() {
    { echo "error: $1"; usage; } >&2
    exit 2
}

# $PYTHON, the active environment's, that of the set-up scripts, or the system's.
interpreter() {
    if [[ -n ${PYTHON:-} ]]; then echo "$PYTHON"
    elif [[ -z ${VIRTUAL_ENV:-} && -x $root/.venv/bin/python ]]; then echo "$root/.venv/bin/python"
    else echo python3
    fi
}

launch() {
    command=$1 form=$3
    local flags=(--device_target "$2") names name
    read -ra names <<<"$form"
    shift 3
    if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage; exit; fi

    for name in ${names[@]+"${names[@]}"}; do
        if [[ $# -eq 0 || $1 == --* ]]; then
            [[ $name == \[* ]] && break
            refuse "$name is missing."
        fi
        name=${name//[\[\]]/}
        case $name in
            DEVICE_ID) [[ $1 =~ ^[0-9]+$ ]] || refuse "$name must be a whole number, not '$1'." ;;
            DEVICE_NUM | EPOCH_SIZE) [[ $1 =~ ^[1-9][0-9]*$ ]] || refuse "$name must be 1 or more, not '$1'." ;;
            DATA_DIR) [[ -e $1 ]] || compgen -G "$1" >/dev/null || refuse "$name '$1' does not exist." ;;
            RANK_TABLE_FILE) [[ -f $1 ]] || refuse "$name '$1' is no file." ;;
        esac
        case $name in
            DEVICE_ID) flags+=("--device_id=$1") ;;
            DEVICE_NUM) flags+=("--device_num=$1") ;;
            EPOCH_SIZE) flags+=("--epoch_num=$1") ;;
            DATA_DIR) flags+=("--train_file=$1") ;;
            RANK_TABLE_FILE) flags+=("--rank_table_file=$1") ;;
            SCHEMA_DIR) ;; # record files describe themselves
        esac
        shift
    done
    [[ $# -eq 0 || $1 == --* ]] || refuse "'$1' is one argument too many."

    # The user's flags come last, so they win. With exec, signals reach Python.
    exec "$(interpreter)" "$root/run_$command.py" "${flags[@]}" "$@"
}
