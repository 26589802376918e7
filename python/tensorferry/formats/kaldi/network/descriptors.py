"""nnet3's descriptors: the expressions that say which nodes, at which times, feed a node.

A descriptor is parsed into the terms that it appends. Scales and changes of time are pushed down to the reads.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tensorferry import _core
from tensorferry.errors import InputError

Key = tuple[str, int]  # a node's name and Kaldi's x index, which is nearly always 0
Times = NDArray[np.int64]
Mask = NDArray[np.bool_]
Known = Callable[[Key, Times], Mask]  # whether a node can be computed at each of the times
Moves = tuple[tuple[str, int], ...]  # Offset, Round and ReplaceIndex with their arguments, outermost first

ONES = " ones"  # Const reads the node (ONES, dim).


def moved(times: Times, moves: Moves) -> Times:
    for kind, amount in moves:
        if kind == "Offset":
            times = times + amount
        else:
            times = times - times % amount if kind == "Round" else np.full_like(times, amount)
    return times


class Read(NamedTuple):
    source: Key
    moves: Moves = ()
    scale: float = 1.0

    def parts(self) -> Iterator[Term]:
        yield self

    def computable(self, times: Times, known: Known) -> Mask:
        return known(self.source, moved(times, self.moves))


class Combination(NamedTuple):
    """Sum, IfDefined, Failover or Switch. Each is a sum of reads, some of them made only at some times."""

    kind: str
    terms: tuple[Term, ...]
    moves: Moves = ()

    def parts(self) -> Iterator[Term]:
        yield self
        for term in self.terms:
            yield from term.parts()

    def computable(self, times: Times, known: Known) -> Mask:
        if self.kind == "IfDefined":
            return np.ones(len(times), bool)
        each = np.stack([term.computable(times, known) for term in self.terms])
        if self.kind == "Switch":
            each &= self._turns(times)
        return np.asarray(each.all(0) if self.kind == "Sum" else each.any(0))

    def _turns(self, times: Times) -> Mask:
        count = len(self.terms)
        return np.equal.outer(np.arange(count), moved(times, self.moves) % count)


Term = Read | Combination


class _Call(NamedTuple):
    """A word, with its arguments if it has any."""

    word: str
    arguments: list[_Call]


def parse(text: str, x: int) -> list[Term]:
    tokens = re.findall(r"[(),]|[^\s(),]+", text)[::-1]
    try:
        call = _read_call(tokens, 0)
        if tokens:
            _fail(f"{tokens[-1]!r} follows its end")
        return _terms(call, x, (), 1.0)
    except (ValueError, IndexError) as error:
        cause = "it ends too early" if isinstance(error, IndexError) else error
        raise InputError(f"cannot read the descriptor {text[:200]!r}: {cause}") from None


def _fail(cause: str) -> NoReturn:
    raise ValueError(cause)


def _read_call(tokens: list[str], depth: int) -> _Call:
    _core.Limit("depth").check(depth, "the nesting of a descriptor")
    call = _Call(tokens.pop(), [])
    if tokens and tokens[-1] == "(":
        while (separator := tokens.pop()) != ")":
            if separator != ("," if call.arguments else "("):
                _fail(f"expected a comma before {separator!r}")
            call.arguments.append(_read_call(tokens, depth + 1))
    return call


def _terms(call: _Call, x: int, moves: Moves, scale: float) -> list[Term]:
    match call:
        case _Call(name, []):
            return [Read((name, x), moves, scale)]
        case _Call("Append", arguments):
            return [term for argument in arguments for term in _terms(argument, x, moves, scale)]
        case _Call("Const", [value, dim]):
            return [Read((ONES, int(dim.word)), (), scale * float(value.word))]
        case _Call("Scale", [factor, inner]):
            return _terms(inner, x, moves, scale * float(factor.word))
        case _Call("Offset", [inner, time]):
            return _terms(inner, x, (*moves, ("Offset", int(time.word))), scale)
        case _Call("Offset", [inner, time, shift]):
            return _terms(inner, x + int(shift.word), (*moves, ("Offset", int(time.word))), scale)
        case _Call("Round", [inner, period]) if int(period.word) > 0:
            return _terms(inner, x, (*moves, ("Round", int(period.word))), scale)
        case _Call("ReplaceIndex", [inner, _Call("t", []), time]):
            return _terms(inner, x, (*moves, ("ReplaceIndex", int(time.word))), scale)
        case _Call("ReplaceIndex", [inner, _Call("x", []), index]):
            return _terms(inner, int(index.word), moves, scale)
        case _Call("IfDefined", [_]) | _Call("Failover", [_, _]) | _Call("Sum" | "Switch", _):
            # As in Kaldi, these act on each appended term by itself.
            columns = [_terms(argument, x, moves, scale) for argument in call.arguments]
            if len({len(terms) for terms in columns}) > 1:
                _fail(f"the arguments of {call.word} append different numbers of terms")
            return [Combination(call.word, terms, moves) for terms in zip(*columns, strict=True)]
    _fail(f"{call.word} is unknown, or has the wrong arguments")
