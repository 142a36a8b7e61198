"""Which tokenizer a command uses, and whether it suits the text."""

from pathlib import Path

from .. import config
from ..checkpoint.folder import ModelFolder
from ..config import Settings
from ..data.language import language_of
from ..data.tokenizer import Tokenizer
from ..errors import UserError


def open_tokenizer(settings: Settings, folder: ModelFolder | None) -> Tokenizer:
    own, training = Path(settings.vocab_file_path), bool(settings.train_file)
    if settings.vocab_file_path and not own.is_file():
        raise UserError(f"{own}: no such file. --vocab_file_path takes a vocab.txt or a tokenizer.json.")
    if folder is None:
        return Tokenizer(own, {}, settings.do_lower_case, training)
    tokenizer = folder.tokenizer(settings.do_lower_case, training, own if settings.vocab_file_path else None)
    if settings.vocab_file_path and folder.vocabulary:
        theirs = folder.tokenizer().vocab
        moved = [token for token, index in tokenizer.vocab.items() if theirs.get(token, index) != index]
        if moved or tokenizer.size != max(theirs.values()) + 1:  # new words in [unused] places are fine
            raise UserError(f"{own} is not the vocabulary of {folder.name}. Leave out --vocab_file_path.")
    return tokenizer


def check_vocabulary(tokenizer: Tokenizer, texts: list[str], name: str) -> None:
    ids = [token for encoded in tokenizer.ids(texts) for token in encoded]
    if (unknown := ids.count(tokenizer.unk)) > config.MAX_UNKNOWN_SHARE * len(ids):
        example = config.PUBLISHED_MODELS["base", language_of(texts)]
        raise UserError(
            f"{name}: the vocabulary turns {unknown / len(ids):.0%} of this text into [UNK]. Give a --model made "
            f"for its language, such as {example}, and check --encoding and --do_lower_case."
        )
