"""Flags and their values, as typed or as passed in Python, to `Settings`: config.py, then --config_path, then these."""

import difflib
import json
import os
from dataclasses import Field
from typing import Any, get_args

from . import zoo_flags
from .config import SWITCHES, Settings, flags_of
from .config_file import read_config
from .errors import UserError


def make_settings(task: str, values: dict[str, Any]) -> Settings:
    """None or an empty value leaves a setting at its default."""
    given = {name: _as_typed(value) for name, value in values.items()}
    config_path, flags = given.pop("config_path", ""), flags_of(task)
    texts = zoo_flags.translate(task, (read_config(task, config_path) if config_path else {}) | given)
    for name in texts.keys() - flags.keys():
        close = " or --".join(difflib.get_close_matches(name, flags))
        hint = f"Did you mean --{close}?" if close else "See --help."
        raise UserError(f"--{name} is not a setting of `{task}`. {hint}")
    return Settings(task, **{name: _convert(flags[name], text) for name, text in texts.items() if text})


def flag_type(flag: Field) -> Any:
    return (get_args(flag.type) or [flag.type])[0]  # int | None gives int


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _convert(flag: Field, text: str) -> Any:
    kind, text = flag_type(flag), os.path.expanduser(text)  # noqa: PTH111
    text = f"./{text}" if text.startswith("~") else text  # a file's name, then, which pathlib would refuse
    try:
        if kind is bool:
            return SWITCHES[text.lower()]
        return kind({choice.lower(): choice for choice in flag.metadata["choices"]}.get(text.lower(), text))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"--{flag.name} must be {wanted}, not {text!r}.") from None
