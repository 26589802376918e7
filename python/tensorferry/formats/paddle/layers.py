"""What a variable's name says about its layer. Paddle calls a weight `linear_3.w_0` unless its author objects."""

from __future__ import annotations

import re
from collections.abc import Mapping

_GENERATED = r"(?:.*/)?([a-z_]+?)(?:[123]d)?(?:_transpose)?_\d+\.w_\d+(?:_deepcopy_\d+|_\d+)?"
_KINDS = {
    "fc": "linear",
    "sync_batch_norm": "batch_norm",
    **{kind: kind for kind in ("linear", "embedding", "conv", "prelu")},
    **{kind: kind for kind in ("batch_norm", "layer_norm", "group_norm", "instance_norm")},
}


def kinds(variables: Mapping[str, str]) -> dict[str, str]:
    """The layer kinds of tensors, given the name of each one's variable."""
    generated = re.compile(_GENERATED)
    matches = ((name, generated.fullmatch(variable)) for name, variable in variables.items())
    return {name: _KINDS[match[1]] for name, match in matches if match and match[1] in _KINDS}


def variable_names(names: list[str], layers: Mapping[str, str]) -> dict[str, str]:
    """The opposite of `kinds`: a variable name for each tensor, which keeps its kind where that is known."""
    evident = kinds({name: name for name in names})
    return {
        name: f"{layers[name]}_{number}.w_0" if name not in evident and layers.get(name) in _KINDS else name
        for number, name in enumerate(names)
    }
