"""Tells Chinese from English, which picks the default model, the sample and the way answers are scored."""

import re
from collections.abc import Iterable

HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff]")
_LATIN_WORD = re.compile("[A-Za-z]+")


def language_of(texts: Iterable[str]) -> str:
    """ "zh" if Chinese characters outnumber Latin words, else "en"."""
    text = " ".join(texts)
    return "zh" if len(HAN.findall(text)) > len(_LATIN_WORD.findall(text)) else "en"
