"""A Kaldi model's description, as it stands in `Checkpoint.network`.

A description has a "kind": nnet1, nnet2, nnet3, or kaldi-object for other token streams. Networks have
"components", each with a "type" and "items". An item is a token such as "<Dim>", or a [code, value] pair:

    i, f, d, b, w    an int, a float32, a float64, a bool, a bare word
    iv, pv           an int vector; a vector of pairs, flattened
    M, V             a matrix or vector: {"name", "shape", "dtype"}, with no name (and no tensor) if it is empty
    net, component   a nested nnet1 network; a nested nnet3 component
    n, x             a number of unknown type: its text, or the 4 bytes of its binary form as an int

nnet1 components also have "marker" (as spelled), "output_dim", "input_dim" and "closed"; nnet3 ones a "name".
nnet3 networks have their "config" lines. A final.mdl has "transitions" before the network and a "suffix" after.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Description = dict[str, Any]
Item = Any

KINDS = ("nnet1", "nnet2", "nnet3", "kaldi-object")


def fields(items: list[Item]) -> dict[str, Any]:
    """Each token's value, without the brackets: True for a bare flag, and a list where there are several."""
    values: dict[str, list[Any]] = {}
    current: list[Any] = []
    for item in items:
        if isinstance(item, str):
            current = values[item.strip("<>")] = []
        else:
            current.append(item[1])
    return {token: found[0] if len(found) == 1 else found or True for token, found in values.items()}


def option(items: list[Item], token: str, default: Any = None) -> Any:
    """The one value after a token. In nnet1, unlabelled weights may follow it."""
    return items[items.index(f"<{token}>") + 1][1] if f"<{token}>" in items else default


def values(items: list[Item], *codes: str) -> list[Any]:
    """The values with one of these codes, in order."""
    return [item[1] for item in items if not isinstance(item, str) and item[0] in codes]


def arrays(description: Description) -> Iterator[dict[str, Any]]:
    """Every matrix and vector of a network or a component that has a tensor, in file order."""
    for component in description.get("components", []):
        yield from arrays(component)
    for item in (*description.get("items", []), *description.get("suffix", [])):
        if not isinstance(item, str) and item[0] in ("net", "component"):
            yield from arrays(item[1])
        elif not isinstance(item, str) and item[0] in ("M", "V") and item[1]["name"] is not None:
            yield item[1]
