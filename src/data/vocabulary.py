"""Learns a vocabulary with sentencepiece, and spells it as BERT's word pieces, so that one tokenizer serves."""

import io
import logging
import string
from collections import Counter
from dataclasses import replace

import sentencepiece
from tokenizers import normalizers, pre_tokenizers
from tqdm import tqdm

from ..errors import UserError
from .documents import check_counts, documents_after
from .files import Source
from .tokenizer import SPECIAL_TOKENS

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 200_000_000  # more text would hardly change the pieces
_MOST_WORDS = 1_000_000
_COVERAGE = 0.9999  # of the text's characters; the rarest become [UNK]
_SMALL_TEXT = 1_000_000  # characters; too few to tell which are rare
_LONGEST_WORD = 100  # the tokenizer turns longer ones into [UNK]
_WORD_START = "\u2581"  # sentencepiece's mark


def learn_tokens(source: Source, size: int, lower_case: bool) -> list[str]:
    """The special tokens, single characters, and then the commonest longer pieces."""
    words = _count_words(source, lower_case)
    tokens = [*SPECIAL_TOKENS.values(), *_alphabet(words, lower_case)]
    if len(tokens) > size:
        raise UserError(f"--vocab_size {size} is too small: this text's characters need {len(tokens):,}. Raise it.")
    tokens = list(dict.fromkeys(tokens + _pieces(words, size)))[:size]
    if len(tokens) < size:
        log.info("%s has text enough for only %s tokens", source.pattern, f"{len(tokens):,}")
    return tokens


def _count_words(source: Source, lower_case: bool) -> Counter[str]:
    """As the tokenizer splits them: punctuation marks and Chinese characters are words of their own."""
    normalizer, splitter = normalizers.BertNormalizer(lowercase=lower_case), pre_tokenizers.BertPreTokenizer()
    sizes = {path: path.stat().st_size + 1 for path in source.paths()}
    runs, total, cut = Counter[str](), sum(sizes.values()), False
    for path, size in tqdm(sizes.items(), "count words", unit="file", leave=False, delay=2, disable=None):
        budget = _MOST_CHARACTERS * size / total
        for _, document in documents_after(replace(source, pattern=str(path)), (0, 0)):
            if budget < 0:
                cut = True
                break
            text = " ".join(document)
            runs.update(normalizer.normalize_str(text).split())
            budget -= len(text)
    if cut:
        log.info("Learning from about %s characters, from the start of every file", f"{_MOST_CHARACTERS:,}")
    words = Counter[str]()
    for run, count in runs.items():
        for word, _ in splitter.pre_tokenize_str(run):
            words[word] += count
    check_counts(source, len(words), 0)
    return words


def _alphabet(words: Counter[str], lower_case: bool) -> list[str]:
    """A character that can stand inside a word gets both forms, so that any word of them can be spelled."""
    counts = Counter[str]()
    for word, count in words.items():
        for character in word:
            counts[character] += count
    letters = string.digits + (string.ascii_lowercase if lower_case else string.ascii_letters)
    kept, uncovered = set(letters + string.punctuation), counts.total()
    enough = (1 - _COVERAGE) * uncovered if uncovered > _SMALL_TEXT else 0
    for character, count in counts.most_common():
        if uncovered > enough:
            kept.add(character)
        uncovered -= count
    joining = set(letters).union(*(word for word in words if len(word) > 1))
    return sorted(kept) + [f"##{character}" for character in sorted(kept & joining)]


def _pieces(words: Counter[str], size: int) -> list[str]:
    """In the order of byte-pair merges, so that any first part of them is a vocabulary too."""
    long = Counter({word: n for word, n in words.items() if 1 < len(word) <= _LONGEST_WORD and _WORD_START not in word})
    if not long:
        return []
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in long.most_common(_MOST_WORDS)),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size + len(set().union(*long)) + 4,  # its own characters and marks come on top
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [learnt.id_to_piece(i) for i in range(len(learnt)) if not (learnt.is_control(i) or learnt.is_unknown(i))]
    long_pieces = (piece for piece in pieces if len(piece.removeprefix(_WORD_START)) > 1)
    return [piece[1:] if piece[0] == _WORD_START else f"##{piece}" for piece in long_pieces]
