"""ERNIE's vocabularies: one token per line, with or without a tab and its id."""

from __future__ import annotations

from collections.abc import Callable

from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source
from tensorferry.files.text import read_text

_SPECIAL = ("[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]")


def read(file: Source, rows: int, warn: Callable[[str], None]) -> list[str]:
    """The tokens by id. Only a line feed ends a line, and white space is part of a token."""
    lines = read_text(file).removesuffix("\r").rstrip("\n").split("\n")
    if all(line.endswith((" ", "\t")) for line in lines if line):  # On every line, it can only be padding.
        lines = [line.rstrip(" \t") for line in lines]
    entries = [_entry(line) for line in lines]
    numbered = all(given is not None for token, given in entries if token.strip())
    tokens: dict[int, str] = {}
    for index, (token, given) in enumerate(entries):
        if given is None and numbered:
            continue  # Where every token has its id, a blank line means nothing.
        number = index if given is None else given
        if problem := _problem(token, number, tokens, rows):
            raise InputError(f"{file.location}, line {index + 1}: {problem}")
        if not token.strip(" ") and given is None:
            warn(f"{file.location}, line {index + 1}: this blank line is kept, and counts as token {number}")
        tokens[number] = token
    if not tokens:
        raise InputError(f"{file.location}, line 1: the vocabulary is empty")
    if gaps := [number for number in range(max(tokens)) if number not in tokens]:
        warn(f"{file.location}: no token has the ids {listing(gaps)}; they became [unused_id_N]")
    present = set(tokens.values())
    if absent := [token for token in _SPECIAL if token not in present]:
        warn(f"{file.location}: the tokenizer expects {listing(absent)}, which the vocabulary lacks")
    return [tokens.get(number, f"[unused_id_{number}]") for number in range(max(tokens) + 1)]


def _entry(line: str) -> tuple[str, int | None]:
    token, tab, digits = line.rpartition("\t")
    digits = digits.strip(" ")
    has_id = tab and digits.isascii() and digits.isdigit() and len(digits) < 20
    return (token, int(digits)) if has_id else (line, None)


def _problem(token: str, number: int, earlier: dict[int, str], rows: int) -> str | None:
    if number >= rows:
        return f"{token!r} has the id {number}, but the embedding has {rows} rows; is this the model's vocabulary?"
    if number in earlier:
        return f"{token!r} has the id {number}, and so has {earlier[number]!r}"
    if "\r" in token:
        return "a token holds a carriage return, which transformers would take for the end of a line"
    return None
