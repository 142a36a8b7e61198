"""Flags to settings, and settings to a run. Heavy imports wait until the flags are known to be good."""

import argparse
import json
import logging
import os
import sys
import typing
from collections.abc import Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

from .config import TASK_DEFAULTS, Settings
from .data.files import Source
from .errors import Interrupted, UserError

_COMMANDS = {  # name: (summary, example flags)
    "pretrain": ("Pretrain BERT on plain text", "--train_file corpus/ --eval_file held_out.txt"),
    "classifier": ("Classify or score texts and pairs", "--train_file train.csv --eval_file dev.csv"),
    "ner": ("Find named entities", "--use_crf --train_file train.conll --eval_file dev.conll"),
    "squad": ("Answer questions from a context", "--train_file train.json --eval_file dev.json"),
}
_SWITCH_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Results go to standard output, and everything else to standard error."""
    logger = logging.getLogger(__package__)
    logger.handlers, logger.propagate = [_AboveProgressBar()], False
    logger.setLevel(logging.INFO)
    os.environ.setdefault("GLOG_v", "3")
    try:
        settings = parse(sys.argv[1:] if arguments is None else arguments)
        from .tasks.run import run

        folder, metrics = run(settings)
        print(json.dumps(metrics, indent=2))
        logger.info("Results are in %s", folder)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    return 0


def parse(arguments: Sequence[str]) -> Settings:
    """config.py, then --config_path, then flags."""
    parser = _Parser(prog="mindbert", description="BERT on MindSpore, from raw text to predictions.")
    commands = parser.add_subparsers(dest="task", required=True, metavar="command")
    for task, (summary, example) in _COMMANDS.items():
        command = commands.add_parser(
            task,
            help=summary,
            description=f"{summary}. With no file at all, a bundled sample runs.",
            usage=f"mindbert {task} [flags]",
            epilog=f"example: mindbert {task} {example}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command.add_argument(
            "--config_path", metavar="YAML", help="a file of these settings; flags override it"
        )
        _add_flags(command, task)

    given = vars(parser.parse_args(arguments))
    task, config_path = given.pop("task"), given.pop("config_path", "")
    flags = _flags(task)
    values = _read_yaml(config_path, flags) if config_path else {}
    values |= {name: _convert(flags[name], text, f"--{name}") for name, text in given.items()}
    return Settings(task, **{name: value for name, value in values.items() if value is not None})


def _flags(task: str) -> dict[str, Field]:
    return {flag.name: flag for flag in fields(Settings) if task in flag.metadata.get("tasks", ())}


def _type(flag: Field) -> Any:
    return (typing.get_args(flag.type) or [flag.type])[0]  # int | None gives int


def _add_flags(command: argparse.ArgumentParser, task: str) -> None:
    groups: dict[str, Any] = {}
    for name, flag in _flags(task).items():
        title, help, choices = (flag.metadata[key] for key in ("group", "help", "choices"))
        if title not in groups:
            groups[title] = command.add_argument_group(title)
        default = getattr(TASK_DEFAULTS[task], name, flag.default)
        help += "" if default in (None, "") else f" (default: {default})"
        metavar = "|".join(choices) or {bool: "true|false", int: "N", float: "X", str: "TEXT"}[_type(flag)]
        switch = {"nargs": "?", "const": "true"} if _type(flag) is bool else {}
        groups[title].add_argument(f"--{name}", help=help, metavar=metavar, **switch)


def _convert(flag: Field, text: str, place: str) -> Any:
    """An empty value leaves the setting as it was."""
    if not text:
        return None
    kind = _type(flag)
    try:
        if kind is bool:
            return _SWITCH_VALUES[text.lower()]
        return kind({choice.lower(): choice for choice in flag.metadata["choices"]}.get(text.lower(), text))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{place} must be {wanted}, not {text!r}.") from None


def _read_yaml(path: str, flags: dict[str, Field]) -> dict[str, Any]:
    import yaml

    try:
        values = yaml.safe_load("\n".join(line for _, line in Source(path).lines(Path(path)))) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path}: write one `setting: value` a line.")
    for key, value in values.items():
        if key not in flags:
            raise UserError(f"{path}: {key!r} is no setting of this command. See --help.")
        if isinstance(value, list | dict):
            raise UserError(f"{path}: {key} takes a single value.")
    return {
        key: _convert(flags[key], str(value), f"{path}: {key}")
        for key, value in values.items()
        if value is not None
    }
