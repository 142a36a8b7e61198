"""Flags to settings, and settings to a command. Heavy imports wait until the flags are known to be good."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .config import RUNS, TASK_DEFAULTS, USES, Settings, flags_of
from .errors import Interrupted, UserError
from .flags import flag_type, make_settings

_SUMMARIES = {task: defaults.summary for task, defaults in TASK_DEFAULTS.items()} | {
    "predict": "Run a fine-tuned model",
    "fill-mask": "Guess masked words",
    "embed": "Turn texts into vectors",
    "prepare": "Tokenise a corpus once",
    "vocab": "Learn a vocabulary",
    "export": "Write a model as MindIR, ONNX or .ckpt",
}
_EXAMPLES = {
    "pretrain": "--train_file corpus/ --eval_file held_out.txt",
    "classifier": "--train_file train.csv --eval_file dev.csv",
    "ner": "--use_crf --train_file train.conll --eval_file dev.conll",
    "squad": "--train_file train.json --eval_file dev.json",
    "predict": '--model dslim/bert-base-NER "Ada Lovelace lived in London."',
    "fill-mask": '--model google-bert/bert-base-uncased "Paris is the [MASK] of France."',
    "embed": "--model my_model --predict_file texts.txt --output vectors.npy",
    "prepare": "--train_file corpus/ --vocab_file_path vocab.txt --output_dir prepared",
    "vocab": "--train_file corpus/ --vocab_size 32000 --output_dir vocabulary",
    "export": "--model my_model --file_format onnx --output model.onnx",
}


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
    logger.handlers = [_AboveProgressBar()]
    logger.setLevel(logging.INFO)
    try:
        _carry_out(*parse_with_texts(sys.argv[1:] if arguments is None else arguments))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _carry_out(settings: Settings, texts: list[str]) -> None:
    if settings.task in RUNS:
        from .tasks.dispatch import run

        if finished := run(settings):
            print(json.dumps(finished[1], indent=2))
            print(f"Results are in {finished[0]}", file=sys.stderr)
    elif settings.task in USES:
        from .tasks.inference import use

        use(settings, texts)
    elif settings.task == "export":
        from .tasks.export import export

        print(export(settings))
    else:
        from .tasks.prepare import prepare_corpus, train_vocabulary

        print(prepare_corpus(settings) if settings.task == "prepare" else train_vocabulary(settings))


def parse(arguments: Sequence[str]) -> Settings:
    return parse_with_texts(arguments)[0]


def parse_with_texts(arguments: Sequence[str]) -> tuple[Settings, list[str]]:
    parser = _Parser(prog="mindbert", description="BERT on MindSpore, from raw text to predictions.")
    commands = parser.add_subparsers(dest="task", required=True, metavar="command")
    for task, summary in _SUMMARIES.items():
        takes_texts = task in USES
        command = commands.add_parser(
            task,
            help=summary,
            description=f"{summary}.{' With no file at all, a bundled sample runs.' * (task in RUNS)}",
            usage=f"mindbert {task} [flags]{' [text ...]' * takes_texts}",
            epilog=f"example: mindbert {task} {_EXAMPLES.get(task, '--train_file FILE')}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if takes_texts:
            command.add_argument("texts", nargs="*", default=[], help="two at a time for pairs and questions")
        command.add_argument("--config_path", metavar="YAML", help="a file of these settings; flags override it")
        _add_flags(command, task)

    known, others = parser.parse_known_args(arguments)
    given = vars(known)
    task, texts = given.pop("task"), given.pop("texts", [])
    return make_settings(task, _other_flags(others) | given), texts


def _add_flags(command: argparse.ArgumentParser, task: str) -> None:
    groups: dict[str, Any] = {}
    for name, flag in flags_of(task).items():
        title, help, choices = (flag.metadata[key] for key in ("group", "help", "choices"))
        if title not in groups:
            groups[title] = command.add_argument_group(title)
        default = getattr(TASK_DEFAULTS.get(task), name, flag.default)
        help += "" if default in (None, "") else f" (default: {default})"
        metavar = "|".join(choices) or {bool: "true|false", int: "N", float: "X", str: "TEXT"}[flag_type(flag)]
        switch = {"nargs": "?", "const": "true"} if flag_type(flag) is bool else {}
        groups[title].add_argument(f"--{name}", help=help, metavar=metavar, **switch)


def _other_flags(words: list[str]) -> dict[str, str]:
    """The zoo's spellings, which --help leaves out. `make_settings` refuses whatever is not one of them."""
    flags, waiting = {}, None
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name], waiting = (value, None) if equals else ("true", name)
        elif waiting:
            flags[waiting], waiting = word, None
        else:
            raise UserError(f"{word!r} belongs to no flag. Quote globs and paths with spaces, and keep texts together.")
    return flags
