"""Putting a new Kaldi nnet1 description together, in the form that `kaldi` sets out."""

from __future__ import annotations

from tensorferry.networks.kaldi import Description, Item
from tensorferry.tensor import Tensor


def options(**values: float) -> list[Item]:
    """Tokens and their values. An int is stored as one, and a float as a float32."""
    return [
        item
        for token, value in values.items()
        for item in (f"<{token}>", ["i" if isinstance(value, int) else "f", value])
    ]


def array(name: str, tensor: Tensor) -> Item:
    return [
        "M" if tensor.ndim == 2 else "V",
        {"name": name, "shape": list(tensor.shape), "dtype": tensor.dtype},
    ]


def component(kind: str, outputs: int, inputs: int, items: list[Item], *, closed: bool) -> Description:
    """`closed` ends it with <!EndOfComponent>, which older readers refuse."""
    sizes = {"output_dim": outputs, "input_dim": inputs}
    return {"type": kind, "marker": f"<{kind}>", **sizes, "items": items, "closed": closed}


def network(components: list[Description]) -> Description:
    return {"kind": "nnet1", "opened": True, "closed": True, "components": components}


AFFINE_OPTIONS = options(LearnRateCoef=1.0, BiasLearnRateCoef=1.0, MaxNorm=0.0)
