"""Which ResNet a Torch7 module tree is. Only a tree that computes that very function is accepted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import join
from tensorferry.errors import InputError
from tensorferry.formats.torch7.network.description import has_network
from tensorferry.formats.torch7.network.modules import Module
from tensorferry.formats.torch7.network.state import choose_network

# A run of layers is spelled with a letter each, and compared with these spellings.
_LETTERS = {
    "SpatialConvolution": "c",
    "SpatialConvolutionMM": "c",
    "SpatialBatchNormalization": "b",
    "ReLU": "r",
    "SpatialMaxPooling": "m",
    "SpatialAveragePooling": "a",
    "View": "v",
    "Reshape": "v",
    "Linear": "l",
    "SoftMax": "s",
    "LogSoftMax": "s",
    "ConcatTable": "<",
    "CAddTable": ">",
}
# (branch, what follows the sum) of basic and bottleneck blocks
_MODELS = {
    ("cbrcb", "r"): "resnet",
    ("cbrcbrcb", "r"): "resnet",
    ("cbrcb", "br"): "addbn",
    ("cbrcbrc", "br"): "addbn",
    ("brcbrc", ""): "preact",
    ("brcbrcbrc", ""): "preact",
}
_DEPTHS: dict[tuple[int, tuple[int, ...]], int] = {
    (2, (2, 2, 2, 2)): 18,
    (2, (3, 4, 6, 3)): 34,
    (3, (3, 4, 6, 3)): 50,
    (3, (3, 4, 23, 3)): 101,
    (3, (3, 8, 36, 3)): 152,
    (3, (3, 24, 36, 3)): 200,
}


class Unit(NamedTuple):
    """A convolution, and the batch norm right after it if there is one."""

    convolution: Module
    norm: Module | None


class Block(NamedTuple):
    model: str
    first_norm: Module | None
    branch: list[Unit]
    shortcut: Unit | None
    sum_norm: Module | None


class ResNet(NamedTuple):
    """A recognised network. `model` is resnet, wrn, preact or addbn; `depth` is None for unusual stage lengths."""

    model: str
    depth: int | None
    width: int
    stem: Unit
    stages: list[list[Block]]
    final_norm: Module | None
    classifier: Module
    softmax: Module | None


def recognise(checkpoint: Checkpoint) -> ResNet:
    """The ResNet in a Torch7 checkpoint whose modules have been turned into a state dict."""
    if not has_network(checkpoint):
        raise InputError("it holds no Torch7 network")
    return _Recogniser(checkpoint).network(choose_network(checkpoint, None))


def mismatch(problem: str) -> InputError:
    return InputError(f"{problem}; `tensorferry convert` writes any network under its generic names")


class _Recogniser:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._channels = 0

    def network(self, root: Module) -> ResNet:
        parts = list(root.children.values()) if root.kind == "Sequential" else []
        while len(parts) == 1 and parts[0].kind == "Sequential":
            parts = list(parts[0].children.values())
        places = [i for i, part in enumerate(parts) if "<" in _spelling(_layers([part]))]
        if len(places) != 4 or places[-1] - places[0] != 3:
            raise mismatch(
                f"it is not an ImageNet ResNet, which has 4 residual stages in a row; it has {len(places)}"
            )
        stem, head = _layers(parts[: places[0]]), _layers(parts[places[-1] + 1 :])
        _expect(stem, "cbrm", "the layers before the first stage")
        width = self._check_convolution(stem[0], None, kernel=7, stride=2)
        _check_settings(stem[3], k=3, d=2, pad=1, ceil_mode=False)
        self._channels = width
        stages = [
            [
                self._block(block, 2 if s and not b else 1)
                for b, block in enumerate(parts[i].children.values())
            ]
            for s, i in enumerate(places)
        ]
        model, length = stages[0][0].model, len(stages[0][0].branch)
        if any((block.model, len(block.branch)) != (model, length) for stage in stages for block in stage):
            raise mismatch("its blocks are not all of one kind")
        _expect(head, "bravls?" if model == "preact" else "avls?", "the layers after the last stage")
        found = dict(zip(_spelling(head), head, strict=True))
        _check_settings(found["a"], pad=0, divide=True)
        if self._shape(found["l"])[1:] != (self._channels,):
            raise mismatch(f"its classifier does not take the {self._channels} pooled channels")
        for norm in (module for module in root.walk() if module.kind == "SpatialBatchNormalization"):
            self._check_norm(norm)
        if self._is_wide(stages, width):
            if model != "resnet":
                raise mismatch(f"it is a wide {model} network")
            model = "wrn"
        depth = _DEPTHS.get((length, tuple(map(len, stages))))
        return ResNet(
            model, depth, width, _units(stem)[0], stages, found.get("b"), found["l"], found.get("s")
        )

    def _block(self, module: Module, stride: int) -> Block:
        layers, place = _layers([module]), f"the block at {module.path!r}"
        if _spelling(layers).startswith("br<"):
            raise mismatch(f"{place} normalizes before its shortcut, as later pre-activation networks do")
        _expect(layers, "<>(b?r)?", place)
        if len(layers[0].children) != 2:
            raise mismatch(f"{place} does not have one branch and one shortcut")
        branch, shortcut = (_layers([child]) for child in layers[0].children.values())
        model = _MODELS.get((_spelling(branch), _spelling(layers[2:])))
        if model is None:
            raise mismatch(f"{place} is of no known kind: its branch is {_names(branch)}")
        if _spelling(shortcut).startswith("a"):
            raise mismatch(f"{place} has a shortcut of type A, which pools and pads")
        _expect(shortcut, "(cb?)?", f"the shortcut of {place}")

        units, inputs = _units(branch), self._channels
        kernels = (3, 3) if len(units) == 2 else (1, 3, 1)
        for index, (unit, kernel) in enumerate(zip(units, kernels, strict=True)):
            step = stride if index == kernels.index(3) else 1
            self._channels = self._check_convolution(unit.convolution, self._channels, kernel, step)
        if shortcut and inputs == self._channels:
            raise mismatch(f"{place} has a shortcut of type C, which projects although the width stays")
        projected = self._check_convolution(shortcut[0], inputs, 1, stride) if shortcut else inputs
        if projected != self._channels:
            raise mismatch(f"{place} adds {projected} channels to {self._channels}")
        first_norm, sum_norm = (
            branch[0] if model == "preact" else None,
            layers[2] if model == "addbn" else None,
        )
        return Block(model, first_norm, units, _units(shortcut)[0] if shortcut else None, sum_norm)

    def _check_convolution(self, module: Module, inputs: int | None, kernel: int, stride: int) -> int:
        """Check a convolution's settings and shape, and give its number of output channels."""
        _check_settings(module, k=kernel, d=stride, pad=kernel // 2, groups=1)
        shape = self._shape(module)
        if len(shape) != 4 or shape[1:] != (inputs or shape[1], kernel, kernel):
            raise mismatch(f"the convolution at {module.path!r} has the unexpected shape {list(shape)}")
        return shape[0]

    def _check_norm(self, module: Module) -> None:
        if len({self._shape(module, name) for name in ("weight", "bias", "running_mean", "running_var")}) > 1:
            raise mismatch(f"the tensors of the batch norm at {module.path!r} differ in size")

    def _is_wide(self, stages: list[list[Block]], width: int) -> bool:
        """Whether bottlenecks have twice the usual width. Any other proportion is refused."""
        found = [
            [self._shape(unit.convolution)[0] / (width << s) for unit in block.branch]
            for s, stage in enumerate(stages)
            for block in stage
        ]
        if found[0] not in ([1, 1], [1, 1, 4], [2, 2, 4]) or any(ratios != found[0] for ratios in found):
            raise mismatch("its channel counts do not have a ResNet's proportions")
        return found[0] == [2, 2, 4]

    def _shape(self, module: Module, name: str = "weight") -> tuple[int, ...]:
        if name not in module.tensor_names():
            raise mismatch(f"the {module.node.class_name} at {module.path!r} has no {name}")
        return self._checkpoint[join(module.path, name)].shape


def _layers(modules: Sequence[Module]) -> list[Module]:
    """The layers in running order, less those that do nothing at inference."""
    layers = []
    for module in modules:
        if module.kind == "Sequential":
            layers += _layers(list(module.children.values()))
        elif module.kind not in ("Identity", "Copy") and not (
            module.kind == "Dropout" and module.attributes().get("v2")
        ):
            layers.append(module)
    return layers


def _units(layers: list[Module]) -> list[Unit]:
    return [
        Unit(layers[match.start()], layers[match.start() + 1] if match[0] == "cb" else None)
        for match in re.finditer("cb?", _spelling(layers))
    ]


def _spelling(layers: list[Module]) -> str:
    return "".join(_LETTERS.get(layer.kind, "?") for layer in layers)


def _names(layers: list[Module]) -> str:
    return ", ".join(layer.node.class_name for layer in layers[:12]) or "empty"


def _expect(layers: list[Module], pattern: str, place: str) -> None:
    if not re.fullmatch(pattern, _spelling(layers)):
        raise mismatch(f"it is no known ResNet, because of {place}: {_names(layers)}")


def _check_settings(module: Module, **wanted: int) -> None:
    """Check a module's fields, where it has them. The keys k, d and pad stand for both height and width."""
    attributes = module.attributes()
    for key, value in wanted.items():
        for field in (key + "H", key + "W") if key in ("k", "d", "pad") else (key,):
            if attributes.get(field, value) != value:
                raise mismatch(
                    f"the {module.node.class_name} at {module.path!r} has {field} = {attributes[field]}, "
                    f"where a ResNet has {value}"
                )
