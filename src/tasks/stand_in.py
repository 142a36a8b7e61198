"""A vocabulary for runs that name none: prepared corpora and the zoo's records hold ids, not words."""

import contextlib
import logging
from dataclasses import replace

import numpy as np

from ..atomic import write_text
from ..checkpoint.folder import ModelFolder
from ..config import PUBLISHED_MODELS, Settings
from ..data.cache import cache_folder, sole_writer
from ..data.corpus import Corpus, is_prepared, prepared_folder
from ..data.files import Source
from ..data.masked_records import PUBLISHED_VOCABULARIES, MaskedRecords
from ..data.records import is_records, read_records
from ..errors import UserError

log = logging.getLogger(__name__)

_LANGUAGES = {size: language for language, (size, _) in PUBLISHED_VOCABULARIES.items()}
_PUBLISHED_IDS = {"[PAD]": 0, "[UNK]": 100, "[CLS]": 101, "[SEP]": 102, "[MASK]": 103}


def with_prepared_vocabulary(settings: Settings) -> Settings:
    """Ids mean nothing without the vocabulary that made them, so tokenised files bring their own."""
    patterns = [pattern for pattern in (settings.train_file, settings.eval_file) if pattern]
    for pattern in patterns:
        if folder := prepared_folder(pattern):
            lower_case = Corpus(folder).manifest.lower_case
            if settings.do_lower_case is None:
                settings = replace(settings, do_lower_case=lower_case)
            if not (settings.model or settings.vocab_file_path):
                settings = replace(settings, vocab_file_path=str(folder / "tokenizer.json"))
    if patterns and not (settings.model or settings.vocab_file_path) and is_records(first := Source(patterns[0])):
        name = MaskedRecords(first, settings.cache_dir).published_vocabulary()
        log.info("The ids in %s are those of %s", first.pattern, name)
        settings = replace(settings, vocab_file_path=str(ModelFolder.open(name, with_weights=False).vocabulary))
    return settings


def with_stand_in_vocabulary(settings: Settings, folder: ModelFolder | None) -> Settings:
    """The published vocabulary of the network's size or, failing that, the records' own, or one of numbers."""
    size = folder.config.vocab_size if folder else settings.network_overrides.get("vocab_size")
    if settings.vocab_file_path or (folder and folder.vocabulary) or not isinstance(size, int):
        return settings
    patterns = [pattern for pattern in (settings.train_file, settings.eval_file, settings.predict_file) if pattern]
    if not patterns or any(is_prepared(pattern) or not is_records(Source(pattern)) for pattern in patterns):
        return settings
    columns = read_records(Source(patterns[0]), settings.cache_dir)
    if not {"input_ids", "input_mask"} <= columns.keys():
        raise UserError(f"{patterns[0]}: these records lack input_ids or input_mask. Give records made for BERT.")
    ids = columns["input_ids"][0]
    known = {"[CLS]": int(ids[0]), "[SEP]": int(ids[np.count_nonzero(columns["input_mask"][0]) - 1])}

    is_published_layout = known.items() <= _PUBLISHED_IDS.items()
    if is_published_layout and size in _LANGUAGES:
        name = PUBLISHED_MODELS["base", _LANGUAGES[size]]
        with contextlib.suppress(UserError):  # the run does not need the hub
            path = ModelFolder.open(name, with_weights=False).vocabulary
            log.info("No --vocab_file_path is given; by its size, the vocabulary is that of %s.", name)
            return replace(settings, vocab_file_path=str(path))

    if prepared := prepared_folder(patterns[0]):
        return replace(settings, vocab_file_path=str(prepared / "tokenizer.json"))

    spare = (i for i in range(len(_PUBLISHED_IDS)) if i not in known.values())
    special = {token: known[token] if token in known else next(spare) for token in _PUBLISHED_IDS}
    tokens = {i: token for token, i in (_PUBLISHED_IDS if is_published_layout else special).items()}
    path = cache_folder(settings.cache_dir, "numbers", [size, known]) / "vocab.txt"
    with sole_writer(path.parent):
        write_text(path, "".join(f"{tokens.get(i, f'<{i}>')}\n" for i in range(size)))
    log.warning("No --vocab_file_path is given, so tokens go by number, and the saved model cannot read text.")
    return replace(settings, vocab_file_path=str(path))
