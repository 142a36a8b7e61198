"""Text to token ids, with offsets into the user's own text."""

import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from ..errors import UserError
from .digests import digest
from .files import HALF_CHARACTER, Source

SPECIAL_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_CAPITAL = re.compile(r"^(?![\[<].*[\]>]$).*[A-Z]", re.MULTILINE)  # [UNK] and <S> do not count


class Words(NamedTuple):
    ids: list[int]  # [tokens]
    first_tokens: list[int]  # [words]
    spans: list[tuple[int, int]]  # [words], in characters


class _NormalForms(dict[int, str]):
    """A table for `str.translate` that fills itself: BERT's normaliser looks at one character at a time."""

    def __init__(self, normalizer: normalizers.Normalizer) -> None:
        self.normalizer = normalizer

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self.normalizer.normalize_str(*_encodable([chr(code)])))


class Tokenizer:
    def __init__(self, path: Path, options: dict[str, Any], lower_case: bool | None, training: bool) -> None:
        """`path` is a vocab.txt or a tokenizer.json; `options` is the model's tokenizer_config.json."""
        self._backend = _read_json(path) if path.suffix == ".json" else _read_word_pieces(path)
        self.vocab: dict[str, int] = self._backend.get_vocab()
        self.size = max(self.vocab.values(), default=0) + 1
        if missing := [token for token in SPECIAL_TOKENS.values() if token not in self.vocab]:
            raise UserError(f"{path}: not a BERT vocabulary, as it lacks {', '.join(missing)}. Add them.")
        self.pad, self.unk, self.cls, self.sep, self.mask = (self.vocab[token] for token in SPECIAL_TOKENS.values())

        if lower_case is None:
            # A vocabulary without capitals would turn each one into [UNK], whatever its config says.
            # Only training may overrule the config: a trained model expects what it was trained on.
            uncased = not _CAPITAL.search("\n".join(self.vocab))
            lower_case = (training and uncased) or options.get("do_lower_case", uncased)
        self.options = {
            "do_lower_case": bool(lower_case),
            "strip_accents": options.get("strip_accents"),
            "tokenize_chinese_chars": options.get("tokenize_chinese_chars", True),
        }
        self._backend.normalizer = normalizers.BertNormalizer(
            lowercase=self.options["do_lower_case"],
            strip_accents=self.options["strip_accents"],
            handle_chinese_chars=self.options["tokenize_chinese_chars"],
        )
        self._backend.add_special_tokens(list(SPECIAL_TOKENS.values()))
        self._backend.post_processor = processors.BertProcessing(("[SEP]", self.sep), ("[CLS]", self.cls))
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # "[SEP]" in a user's text is text
        self._normal_forms = _NormalForms(self._backend.normalizer)
        self._bare = tokenizers.Tokenizer(self._backend.model)  # for text that is normalised already
        self._bare.pre_tokenizer = self._backend.pre_tokenizer

    def fingerprint(self) -> str:
        """Equal for tokenizers that give equal ids, whichever file they came from."""
        return digest([self.vocab, self.options, type(self._backend.model).__name__])

    def encode(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """Ids and character offsets, without [CLS] and [SEP]."""
        return self._backend.encode_batch(_encodable(texts), add_special_tokens=False)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode` gives them. Normalising by table keeps no offsets, which saves a third of the time."""
        if any(not token.special for token in self._backend.get_added_tokens_decoder().values()):
            return [encoding.ids for encoding in self.encode(texts)]
        normal = [text.translate(self._normal_forms) for text in texts]
        return [encoding.ids for encoding in self._bare.encode_batch_fast(normal, add_special_tokens=False)]

    def words(self, texts: Sequence[str]) -> list[Words]:
        """Splits at spaces, punctuation and Chinese characters. Every other character is in some word."""
        return [self._words(text, encoding) for text, encoding in zip(texts, self.encode(texts))]

    def _words(self, text: str, encoding: tokenizers.Encoding) -> Words:
        words, covered, previous = Words([], [], []), 0, None

        def start_word(start: int, end: int) -> None:
            words.first_tokens.append(len(words.ids))
            words.spans.append((start, end))

        def cover_until(limit: int) -> None:
            """Characters that normalising removed: an accent joins its letter, and the rest are [UNK]."""
            end = covered
            if words.spans:
                end = min(past_accents(text, covered), limit)
                words.spans[-1] = (words.spans[-1][0], end)
            for run in re.finditer(r"\S+", text[end:limit]):
                start_word(end + run.start(), end + run.end())
                words.ids.append(self.unk)

        for token, word, (start, end) in zip(encoding.ids, encoding.word_ids, encoding.offsets):
            if word == previous or start < covered:
                words.spans[-1] = (words.spans[-1][0], max(end, covered))
            else:
                if text[covered:start].strip():
                    cover_until(start)
                start_word(start, end)
            words.ids.append(token)
            covered, previous = max(end, covered), word
        cover_until(len(text))
        return words

    def join(self, *texts: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ids and segment ids of [CLS] a [SEP], or of [CLS] a [SEP] b [SEP]."""
        ids = np.full(1 + sum(len(text) + 1 for text in texts), self.sep, np.int32)
        types = np.zeros(len(ids), np.int32)
        ids[0], second = self.cls, len(texts[0]) + 2
        ids[1 : second - 1] = texts[0]
        if len(texts) == 2:
            ids[second:-1], types[second:] = texts[1], 1
        return ids, types

    def token(self, token_id: int) -> str:
        return self._backend.id_to_token(token_id) or f"[gap{token_id}]"  # a repeated line leaves a gap

    def save(self, folder: Path, longest: int = 512) -> None:
        options = {"tokenizer_class": "BertTokenizer", "model_max_length": longest, **self.options}
        options |= {f"{role}_token": token for role, token in SPECIAL_TOKENS.items()}
        (folder / "tokenizer_config.json").write_text(json.dumps(options, indent=2) + "\n")
        (folder / "tokenizer.json").write_text(self._backend.to_str(), "utf-8")
        (folder / "vocab.txt").write_text("".join(f"{self.token(i)}\n" for i in range(self.size)), "utf-8")


def past_accents(text: str, end: int) -> int:
    """Lower-casing strips combining marks, so a token's offsets stop short of those that follow it."""
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    return end


def _encodable(texts: Sequence[str]) -> list[str]:
    return [HALF_CHARACTER.sub("\ufffd", text) for text in texts]


def _read_json(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise UserError(f"{path}: not a tokenizer file ({error}). Replace it.") from None


def _read_word_pieces(path: Path) -> tokenizers.Tokenizer:
    lines = Source(str(path)).lines(path)
    vocab = {line.strip(" \t"): token_id for token_id, (_, line) in enumerate(lines) if line}
    backend = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend
