"""One schedule for inputs of every length, for a graph that only shifts time, as a TDNN or a TDNN-F does.

Each node then covers the output's frames with fixed margins, and each read is a slice counted from both ends. So
nothing is planned per utterance, and `torch.export` can leave the number of frames open.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorferry.nn.kaldi.descriptors import Key, Read, Term
from tensorferry.nn.kaldi.graph import FEATURES, RESULT, Graph, is_timeless
from tensorferry.nn.kaldi.schedule import Gather, Stage, Step, staged


class Sliding(NamedTuple):
    stages: list[Stage]
    # For T frames of output, each is needed from `first` to before T + `last`.
    inputs: dict[Key, tuple[int, int]]


def plan(graph: Graph) -> Sliding | None:
    if any(map(graph.is_recurrent, graph.stages)) or not all(_only_shifts(graph, key) for key in graph.nodes):
        return None
    spans = {RESULT: (0, 0)}
    for (key,) in reversed(graph.stages):
        for read in (read for term in graph.nodes[key].terms for read in _reads(term)):
            first, last = (end + _offset(read) for end in spans[key])
            earliest, latest = spans.get(read.source, (first, last))
            spans[read.source] = min(first, earliest), max(last, latest)

    def gather(key: Key, read: Read) -> Gather:
        start, stop = (
            end + _offset(read) - base for end, base in zip(spans[key], spans[read.source], strict=True)
        )
        return Gather(read.source, slice(None), slice(start, stop or None), read.scale, False)

    def steps(stage: list[Key]) -> list[Step]:
        terms = [[gather(stage[0], read) for read in _reads(term)] for term in graph.nodes[stage[0]].terms]
        return [Step(stage[0], 0, terms)] if terms else []

    return Sliding(staged(graph, steps), {key: spans[key] for key in spans if not graph.nodes[key].terms})


def _only_shifts(graph: Graph, key: Key) -> bool:
    node = graph.nodes[key]
    if not node.terms:
        return key == FEATURES or is_timeless(key)
    return node.window is None and all(
        is_timeless(part.source) or all(kind == "Offset" for kind, _ in part.moves)
        if isinstance(part, Read)
        else part.kind == "Sum"
        for part in node.parts()
    )


def _reads(term: Term) -> list[Read]:
    return [part for part in term.parts() if isinstance(part, Read)]


def _offset(read: Read) -> int:
    return 0 if is_timeless(read.source) else sum(amount for _, amount in read.moves)
