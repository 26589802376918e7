"""What Keras adds to HDF5: the order of its layers, and their kinds. Its config is only read as JSON."""

from __future__ import annotations

import itertools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorferry import _core
from tensorferry.errors import InputError, listing

_Shape = tuple[int, ...]

_LISTS = ("layer_names", "weight_names")
# Keras 3 writes a layer's parts alphabetically, so these come before what precedes them in the model.
_LATE = {"backward_layer": 1, "key_dense": 1, "value_dense": 2, "output_dense": 3}

# For each class, in lower case: its kind, and each list of ranks that its weights can have.
# A layer with other weights, such as a batch norm without a scale, is left for the user to name.
_CLASSES: dict[str, tuple[str, list[list[int]]]] = {
    "dense": ("linear", [[2], [2, 1]]),
    "embedding": ("embedding", [[2]]),
    "batchnormalization": ("batch_norm", [[1, 1, 1, 1]]),
    **dict.fromkeys(("layernormalization", "groupnormalization"), ("norm", [[1, 1]])),
    **{f"conv{n}d{way}": ("conv", [[n + 2], [n + 2, 1]]) for n in (1, 2, 3) for way in ("", "transpose")},
    **{f"depthwiseconv{n}d": ("depthwise", [[n + 2], [n + 2, 1]]) for n in (1, 2)},
    **{f"separableconv{n}d": ("separable", [[n + 2, n + 2], [n + 2, n + 2, 1]]) for n in (1, 2)},
}
_CELLS = {1: "rnn", 3: "gru", 4: "lstm"}  # by the number of gates


def text_of(value: Any) -> str:
    """h5py gives a string as str or as bytes, by how it was written."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def is_own_attribute(key: object) -> bool:
    return isinstance(key, str) and (key in ("name", "model_config") or key.startswith(_LISTS))


class Layout:
    """A file's structure, as Keras means it. Of other HDF5 files it tells nothing, and leaves their order.

    Args:
        attributes: Each group's attributes, by its path. The root's path is empty.
        addresses: Where each group and dataset is in the file, in the order in which HDF5 lists them.
    """

    def __init__(self, attributes: Mapping[str, Mapping[str, Any]], addresses: Mapping[str, int]) -> None:
        self._attributes, self._addresses = attributes, addresses
        self._is_keras_2 = any(key != "name" for key in attributes.get("", ()))  # or Keras 1
        self._is_keras_3 = not self._is_keras_2 and any(posixpath.basename(p) == "vars" for p in attributes)

    def true_order(self, datasets: Collection[str]) -> list[str]:
        """The datasets in the order of the model. HDF5 itself lists names alphabetically."""
        if self._is_keras_3:
            return self._in_order_of_writing(datasets)
        tops = ("", "model_weights", "optimizer_weights") if self._is_keras_2 else ()
        listed = [path for top in tops for path in self._listed(top)]
        if missing := [path for path in listed if path not in self._addresses]:
            raise InputError(f"it is damaged: it lists {listing(missing, 3)} without holding them")
        return [path for path in dict.fromkeys([*listed, *self._addresses]) if path in datasets]

    def layer_kinds(self, values: Mapping[str, _core.View]) -> dict[str, str]:
        """The kind of each weight's layer, where the file tells it. `values` is in the true order."""
        layers: dict[str, dict[str, _Shape]] = defaultdict(dict)
        for path, view in values.items():
            if (self._is_keras_2 or self._is_keras_3) and not path.startswith("optimizer"):
                layers[posixpath.dirname(path)][path] = view.shape
        classes = self._configured_classes()
        kinds: dict[str, str] = {}
        for group, weights in layers.items():
            name = posixpath.basename(group)
            class_name = self._keras_3_class(group) if self._is_keras_3 else classes.get(name, name)
            class_name = re.sub(r"_\d+$|_", "", class_name).lower()
            kind, ranks = _CLASSES.get(class_name, ("", []))
            if len(weights) > 1 and values[next(iter(weights))].dtype.endswith("int8"):
                kind = "quantized"  # Its scales could pass for a bias.
            elif class_name.endswith("cell") or any("/recurrent_kernel" in path for path in weights):
                kind = _cell_kind(list(weights.values()))
            elif any("/pointwise_kernel" in path for path in weights):
                kind = "separable"
            elif any("/depthwise_kernel" in path for path in weights):
                kind = "depthwise"
            elif [len(shape) for shape in weights.values()] not in ranks:
                kind = ""
            kinds |= dict.fromkeys(weights if kind else (), kind)
        return kinds

    def _listed(self, group: str) -> list[str]:
        """Keras 1 and 2 list the layers of a model, and the weights of each, in attributes."""
        layers = self._list(group, "layer_names")
        return [*layers, *(path for owner in (group, *layers) for path in self._list(owner, "weight_names"))]

    def _list(self, group: str, key: str) -> list[str]:
        """A list that is too long for one attribute goes on in key0, key1 and so on."""
        attributes = self._attributes.get(group, {})
        numbered = itertools.takewhile(attributes.__contains__, (f"{key}{n}" for n in itertools.count()))
        lists = [np.ravel(attributes.get(each, ())) for each in (key, *numbered)]
        return [posixpath.normpath(posixpath.join(group, text_of(name))) for names in lists for name in names]

    def _in_order_of_writing(self, datasets: Collection[str]) -> list[str]:
        """Keras 3 lists nothing, but it writes layer after layer, so a later one reaches further into the file.

        The furthest object of each group counts, because HDF5 may put some into earlier gaps.
        """
        furthest: dict[str, int] = defaultdict(int)
        for path, address in self._addresses.items():
            for group in _ancestry(path):
                furthest[group] = max(furthest[group], address)

        def place(path: str) -> list[tuple[int, int]]:
            ranks = []
            for each in _ancestry(path):
                name = posixpath.basename(each)
                is_numbered = name.isdecimal() and len(name) < 10
                ranks.append((0, int(name)) if is_numbered else (_LATE.get(name, 0), furthest[each]))
            return ranks

        return sorted(datasets, key=place)

    def _keras_3_class(self, variables: str) -> str:
        """A group in a list of layers is named after its class. Otherwise the layer's own name may be."""
        owner, name = posixpath.split(posixpath.dirname(variables))
        is_in_list = posixpath.join(owner, "vars") not in self._attributes
        return name if is_in_list or name == "cell" else text_of(self._attributes[variables].get("name", ""))

    def _configured_classes(self) -> dict[str, str]:
        """The class of each layer by its name, in a file that holds a whole model."""
        classes = {}

        def note(entry: dict[str, Any]) -> dict[str, Any]:
            match entry:
                case {"class_name": str(class_name), "config": {"name": str(name)}}:
                    classes[name] = class_name
            return entry

        try:
            json.loads(text_of(self._attributes[""].get("model_config", "{}")), object_hook=note)
        except (ValueError, RecursionError):
            raise InputError("it is damaged: its model_config is not JSON") from None
        return classes


def _ancestry(path: str) -> list[str]:
    return list(itertools.accumulate(path.split("/"), posixpath.join))


def _cell_kind(shapes: list[_Shape]) -> str:
    """A GRU is like PyTorch's only if it has two rows of biases."""
    match shapes:
        case [(_, width), (units, same), *biases] if width == same and units and width % units == 0:
            kind = _CELLS.get(width // units, "")
            return kind if biases in ([[(2, width)]] if kind == "gru" else [[], [(width,)]]) else ""
    return ""
