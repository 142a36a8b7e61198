"""`mindbert prepare` and `mindbert vocab`. Only writing MindRecord imports MindSpore."""

import logging
import shutil
from pathlib import Path
from typing import Any

from .. import config
from ..atomic import write_text
from ..checkpoint.folder import ModelFolder
from ..config import Settings
from ..data.cache import made_once, sole_writer
from ..data.corpus import SHARDS, is_prepared
from ..data.corpus_writer import write_corpus
from ..data.digests import digest
from ..data.documents import first_texts
from ..data.files import Source
from ..data.language import language_of
from ..data.masked_records import write_mindrecord
from ..data.pairs import Pairs
from ..data.records import is_records
from ..data.tokenizer import Tokenizer
from ..data.vocabulary import learn_tokens
from ..errors import UserError
from .vocabulary import check_vocabulary, open_tokenizer

log = logging.getLogger(__name__)


def prepare_corpus(settings: Settings) -> Path:
    """Returns the folder, which pretraining takes as its --train_file or --eval_file."""
    source, folder = _text_and_folder(settings)
    sample, name = first_texts(source), settings.model
    if not (name or settings.vocab_file_path):
        name = config.PUBLISHED_MODELS["base", language_of(sample)]
        log.info("Using the vocabulary of %s", name)
    tokenizer = open_tokenizer(settings, ModelFolder.open(name, with_weights=False) if name else None)
    check_vocabulary(tokenizer, sample, source.pattern)
    if settings.dataset_format == "mindrecord":
        _prepare_records(settings, source, tokenizer, folder)
        return folder
    if settings.whole_word_mask or settings.seq_length:
        log.info("Shards serve every length and masking: give --seq_length and --whole_word_mask when pretraining.")
    found = write_corpus(source, tokenizer, folder).manifest
    log.info(
        "%s documents, %s sentences, %s tokens", f"{found.documents:,}", f"{found.sentences:,}", f"{found.tokens:,}"
    )
    return folder


def train_vocabulary(settings: Settings) -> Path:
    """Returns the tokenizer.json, which any command takes as its --vocab_file_path."""
    source, folder = _text_and_folder(settings)
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty. Name a new --output_dir.")
    lower_case = settings.do_lower_case is not False
    tokens = learn_tokens(source, settings.vocab_size, lower_case)
    with sole_writer(folder):
        write_text(folder / "vocab.txt", "\n".join(tokens))
        Tokenizer(folder / "vocab.txt", {}, lower_case, training=True).save(folder)
    return folder / "tokenizer.json"


def _text_and_folder(settings: Settings) -> tuple[Source, Path]:
    if not (settings.train_file and settings.output_dir):
        raise UserError("Name the text with --train_file, and a new folder with --output_dir.")
    source = Source(settings.train_file, settings.encoding, settings.skip_bad_rows)
    if is_prepared(source.pattern) or is_records(source):
        raise UserError(f"{source.pattern} is tokenised already. Give the text that it was made from.")
    return source, Path(settings.output_dir)


def _prepare_records(settings: Settings, source: Source, tokenizer: Tokenizer, folder: Path) -> None:
    """The work goes on in hidden folders, which readers pass over, until all the files are whole."""
    shards, length = folder / SHARDS, settings.seq_length or config.TASK_DEFAULTS["pretrain"].seq_length
    if not shards.exists() and any(folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty. Name a new --output_dir.")
    corpus = write_corpus(source, tokenizer, shards)
    pairs = Pairs(corpus, tokenizer, length, settings.seed, settings.whole_word_mask)
    pairs.probe(source.pattern)
    wanted: dict[str, Any] = {"seq_length": length, "seed": settings.seed, "whole_word_mask": settings.whole_word_mask}
    wanted |= {"do_lower_case": corpus.manifest.lower_case, "corpus": corpus.fingerprint}

    def write() -> dict:
        (scratch := folder / f".records-{digest(wanted)}").mkdir(exist_ok=True)
        for path in write_mindrecord(pairs, scratch):
            for part in filter(Path.exists, [path.with_name(f"{path.name}.db"), path]):
                part.replace(folder / part.name)
        shutil.copy(shards / "tokenizer.json", folder)
        shutil.rmtree(scratch)
        return wanted

    found = made_once(folder / "prepared.json", write)
    if changed := [key for key in wanted if found.get(key) != wanted[key]]:
        raise UserError(f"{folder} holds records that differ in {changed[0]}. Delete it, or name another folder.")
    log.info("%s examples of up to %d tokens", f"{len(pairs):,}", length)
