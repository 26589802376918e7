"""What a network family tells `inspect --network`."""

from collections.abc import Sequence
from typing import NamedTuple


class OutlineLayer(NamedTuple):
    """A layer, or a node of a graph.

    Attributes:
        name: What other layers call it.
        type: Its type, in its own framework's words.
        inputs: What feeds it: the names of layers, or an expression over them.
        input_size: How many features or channels it takes, if that is known.
        output_size: How many it gives, if that is known.
        parameters: How many numbers it has that training changes.
        tensors: The names of all its tensors.
        details: What else matters at a glance, such as the frames that it reads.
    """

    name: str
    type: str
    inputs: Sequence[str] = ()
    input_size: int | None = None
    output_size: int | None = None
    parameters: int = 0
    tensors: Sequence[str] = ()
    details: str = ""


class Outline(NamedTuple):
    """A network's layers, in the order of its file.

    Attributes:
        kind: The kind of network, such as "nnet3".
        layers: Its layers. Those that are nested in another follow it.
        parameters: How many numbers training changes. Shared ones count once.
        context: For a network over frames: how many before and after its own an output needs.
        is_recurrent: Whether an output also depends on frames beyond the context, through a recurrence.
    """

    kind: str
    layers: Sequence[OutlineLayer]
    parameters: int
    context: tuple[int, int] | None = None
    is_recurrent: bool = False
