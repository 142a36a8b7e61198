"""Pretraining text as a stream of documents, each a list of sentences."""

import html
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path

from ..errors import UserError
from .files import Source
from .json_rows import JsonRows, json_rows, text_of
from .sentences import split_sentences
from .spacing import join_tokens

log = logging.getLogger(__name__)

HEAD_LINES = 1000  # how much of a text file is looked at to find its layout
MAX_BLOCK_LINES = 1000  # plain text is cut after this many, so that one endless document cannot fill memory
MAX_ARTICLE_LINES = 100_000  # likewise, for an article whose end never comes
_SAMPLED_SENTENCES = 3000

Documents = Iterator[list[str]]

_DOC_TAG = re.compile(r"<doc(\s[^<]*)?>|</doc>")
_TITLE = re.compile(r'\stitle="(.*)"')
_WIKI_MARKUP = re.compile(r"</?(?:br|ref|nowiki|poem|templatestyles)\b[^<>]*>|__[A-Z]+__")
_WIKITEXT_JOINER = re.compile(r" @([-.,])@ ")
_FINISHED = re.compile(r"[.!?。！？][\"'”’」』)）]?$")


def read_documents(source: Source) -> Documents:
    found = empty = 0
    for _, document in documents_after(source, (0, 0)):
        if document:
            found += 1
            yield document
        else:
            empty += 1
    check_counts(source, found, empty)


def documents_after(source: Source, position: Sequence[int]) -> Iterator[tuple[tuple[int, int], list[str]]]:
    """Each document, empty ones too, with the position after it: (whole files, documents of the next one)."""
    for file, path in islice(enumerate(source.paths()), position[0], None):
        numbered = enumerate(_read_file(source, path), 1)
        for number, document in islice(numbered, position[1] if file == position[0] else 0, None):
            yield (file, number), document


def check_counts(source: Source, found: int, empty: int) -> None:
    if empty:
        log.info("%s: left out %d empty documents", source.pattern, empty)
    if not found:
        raise UserError(f'{source.pattern}: no text. Give plain text, or JSON lines with a "text" key.')


def first_texts(source: Source) -> list[str]:
    """Enough of the start to judge the language and a vocabulary by."""
    sentences = chain.from_iterable(read_documents(replace(source, skipped=[])))
    return list(islice(sentences, _SAMPLED_SENTENCES))


def _read_file(source: Source, path: Path) -> Documents:
    if (rows := json_rows(source, path)) is not None:
        return _json_documents(source, rows)
    rest = (line.strip() for _, line in source.lines(path))
    head = list(islice(rest, HEAD_LINES))
    lines = chain(head, rest)
    if any(map(_DOC_TAG.fullmatch, head)):
        return _doc_elements(lines)
    if any(_is_heading(line) and not before for before, line in pairwise(["", *head])):
        return _wikitext_articles(lines)
    return _plain_documents(lines, head)


def _sentences(paragraphs: Iterable[str]) -> list[str]:
    return [sentence for paragraph in paragraphs for sentence in split_sentences(paragraph)]


def _json_documents(source: Source, rows: JsonRows) -> Documents:
    for place, row in rows:
        try:
            lines = text_of(row).splitlines()
        except ValueError as error:
            source.reject(place, str(error))
            continue
        if "url" in row and "title" in row:
            yield _wiki_article(lines, str(row["title"]))
        else:
            yield _sentences(_unwrapped(lines) if _is_wrapped(lines) else lines)


def _doc_elements(lines: Iterable[str]) -> Documents:
    """WikiExtractor's files look like XML but are not well-formed, so they are read by line."""
    title, body = None, list[str]()
    for line in chain(lines, ["</doc>"]):
        if not _DOC_TAG.fullmatch(line):
            body.append(line)
            if len(body) >= MAX_ARTICLE_LINES:
                yield _wiki_article(body, title or "")
                body = []
            continue
        if title is not None or any(body):
            yield _wiki_article(body, title or "")
        named = _TITLE.search(line)
        title, body = None if line == "</doc>" else named[1] if named else "", []


def _wiki_article(lines: list[str], title: str) -> list[str]:
    """Without the repeated title, and without the markup that WikiExtractor leaves behind."""
    lines = [_WIKI_MARKUP.sub(" ", html.unescape(line)).strip() for line in lines if line.strip()]
    return _sentences(lines[1:] if lines[:1] == [html.unescape(title)] else lines)


def _is_heading(line: str) -> bool:
    return line.startswith("= ") and line.endswith(" =")


def _wikitext_articles(lines: Iterable[str]) -> Documents:
    """`= Title =` starts an article. Blank lines and `= = Section = =` headings do not."""
    article: list[str] = []
    titled = has_blanks = False
    for before, line in pairwise(chain([""], lines)):
        has_blanks |= not line
        # Formulas take a heading's shape too, but have no blank line above them.
        if not _is_heading(line) or (before and has_blanks):
            article += split_sentences(_WIKITEXT_JOINER.sub(r"\1", line))
            if len(article) >= MAX_ARTICLE_LINES:
                yield article
                article = []
        elif not line.startswith("= ="):
            if titled or article:
                yield article
            titled, article = True, []
    yield article


def _plain_documents(lines: Iterable[str], head: list[str]) -> Documents:
    """A blank line ends a document.

    Where blank lines part paragraphs, one that is a lone sentence (a heading, a line of dialogue) could
    give no sentence pair, so it runs on into the next unless a second blank line follows.
    """
    wrapped = _is_wrapped(head)
    blocks = [block for block in _blocks(head) if block]
    is_prose = wrapped or sum(len(block) == 1 for block in blocks) > 0.8 * len(blocks)
    is_prose &= not _is_lone_sentences(head)
    document: list[str] = []
    for block in _blocks(lines):
        sentences = _sentences(_unwrapped(block) if wrapped else block)
        document += sentences
        runs_on = is_prose and len(sentences) == 1 and len(document) < MAX_BLOCK_LINES
        if document and not runs_on:
            yield document
            document = []
    if document:
        yield document


def _is_lone_sentences(lines: list[str]) -> bool:
    """Nothing says that such sentences follow one another, so running them on would make false pairs."""
    blocks = list(_blocks("\n".join(lines).strip().split("\n")))
    lone = sum(len(_sentences(block)) == 1 for block in blocks)
    return all(blocks) and lone > 0.9 * len(blocks)


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """The lines before each blank line: none, where two blank lines meet."""
    block: list[str] = []
    for line in lines:
        if not line.strip() or len(block) == MAX_BLOCK_LINES:
            yield block
            block = []
        if line.strip():
            block.append(line.strip())
    yield block


def _unwrapped(lines: list[str]) -> list[str]:
    return [join_tokens(block)[0] for block in _blocks(lines)]


def _is_wrapped(lines: list[str]) -> bool:
    """Hard-wrapped lines break off at about one width, while their sentences end anywhere."""
    inner = [line for block in _blocks(lines[:HEAD_LINES]) for line in block[:-1]]
    if not inner:
        return False
    width = sorted(map(len, inner))[len(inner) * 3 // 4]
    broken = [line for line in inner if 0.75 * width <= len(line) <= 200 and not _FINISHED.search(line)]
    if len(broken) <= len(inner) / 2:
        return False
    # A sentence a line with no punctuation at all also breaks off, but must not be run together.
    return any(_FINISHED.search(line.strip()) or len(split_sentences(line)) > 1 for line in lines[:HEAD_LINES])
