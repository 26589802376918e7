"""What an exported model takes and gives, and the cases on which it is checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray
from torch import Tensor, nn

from tensorferry.errors import InputError

Arrays = list[NDArray[Any]]
Shape = tuple[int | str, ...]  # A text names a size that may vary.
Inputs = dict[str, Tensor]


class Check(NamedTuple):
    """`run` feeds a model one case, which should give `expected`."""

    case: str
    run: Callable[[Callable[[Inputs], Arrays]], Arrays]
    expected: Sequence[Tensor]


class Interface(NamedTuple):
    """What to export.

    Attributes:
        exporter: One of the functions of `recording`.
        network: The module whose weights the model holds.
        function: From the inputs, by name, to the outputs.
        example: The inputs with which the function is recorded.
    """

    exporter: Callable[[Interface], onnx.ModelProto]
    network: nn.Module
    function: Callable[[Inputs], Sequence[Tensor]]
    example: Inputs
    inputs: Mapping[str, Shape]
    outputs: Mapping[str, Shape]
    checks: Sequence[Check]
    metadata: Mapping[str, object]


class ExportError(InputError):
    """No model could be made that computes what the module does."""


def feed_at_once(case: Inputs, run: Callable[[Inputs], Arrays]) -> Arrays:
    return run(case)
