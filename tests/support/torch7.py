"""Torch7 files for tests, from a writer that shares no code with the package."""

import struct
from typing import NamedTuple

import numpy as np
import torch

import tensorferry as tf

TYPES = {"u1": "Byte", "i1": "Char", "i2": "Short", "i4": "Int", "i8": "Long"}
TYPES |= {"f2": "Half", "f4": "Float", "f8": "Double"}
STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
STAGES |= {152: (3, 8, 36, 3), 200: (3, 24, 36, 3)}


class Object:
    """`before` are the values that some classes write ahead of their fields."""

    def __init__(self, class_name, fields, version=1, before=()):
        self.class_name, self.fields, self.version, self.before = class_name, fields, version, before


class Storage(NamedTuple):
    values: np.ndarray


class View(NamedTuple):
    storage: Storage
    shape: tuple
    strides: tuple
    offset: int = 1


class Function(NamedTuple):
    tag: int
    upvalues: list


class Pairs(list):
    """A table as (key, value) pairs, for keys that a dict would merge or refuse."""


EMPTY = np.zeros((), "f4")  # An array without dimensions stands for Torch7's empty tensor.


class Writer:
    def __init__(self, ascii=False, long="q", cuda=False):
        self.ascii, self.long, self.cuda = ascii, long, cuda
        self.data, self.ids, self.alive = bytearray(), {}, []

    def numbers(self, code, *values):
        if not self.ascii:
            self.data += struct.pack(f"<{len(values)}{code}", *values)
        elif values:
            self.data += " ".join(map(repr, values)).encode() + b"\n"

    def raw(self, data):
        self.data += data + (b"\n" if self.ascii and data else b"")

    def string(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        self.numbers("i", len(data))
        self.raw(data)

    def is_new(self, tag, value):
        self.alive.append(value)
        is_new = id(value) not in self.ids
        self.numbers("i", tag)
        self.numbers("i", self.ids.setdefault(id(value), len(self.ids) + 1))
        return is_new

    def header(self, name, version=1):
        self.string(f"V {version}")
        self.string(name)

    def array_header(self, array, kind):
        element = TYPES[array.dtype.str[1:]]
        self.header(f"torch.{'Cuda' + element.removeprefix('Float') if self.cuda else element}{kind}")

    def value(self, value):
        if value is None:
            self.numbers("i", 0)
        elif isinstance(value, bool):
            self.numbers("i", 5)
            self.numbers("i", int(value))
        elif isinstance(value, int | float):
            self.numbers("i", 1)
            self.numbers("d", value)
        elif isinstance(value, str | bytes):
            self.numbers("i", 2)
            self.string(value)
        elif isinstance(value, Function):
            self.numbers("i", 6) if value.tag == 6 else self.is_new(value.tag, value)
            self.string(b"\x1bLJ\xff\n")
            self.value(value.upvalues)
        elif isinstance(value, dict | list):
            self.table(value)
        elif self.is_new(4, value):
            self.object(value)

    def table(self, value):
        if self.is_new(3, value):
            pairs = value.items() if isinstance(value, dict) else value
            pairs = list(enumerate(value, 1) if type(value) is list else pairs)
            self.numbers("i", len(pairs))
            for pair in reversed(pairs):  # Lua's order is arbitrary.
                self.value(pair[0])
                self.value(pair[1])

    def object(self, value):
        if isinstance(value, Object):
            self.header(value.class_name, value.version)
            for part in (*value.before, value.fields):
                self.value(part)
        elif isinstance(value, Storage):
            values = value.values.ravel()
            self.array_header(values, "Storage")
            self.numbers(self.long, values.size)
            if self.ascii and values.itemsize > 1:
                self.numbers("", *values.tolist())
            else:
                self.raw(
                    (values.astype("i4") if values.dtype == "i8" and self.long == "i" else values).tobytes()
                )
        else:
            if isinstance(value, np.ndarray):
                strides = [stride // value.itemsize for stride in value.copy(order="C").strides]
                value = View(Storage(value), value.shape, strides)
            self.array_header(value.storage.values, "Tensor")
            self.numbers("i", len(value.shape))
            for numbers in (value.shape, value.strides, [value.offset]):
                self.numbers(self.long, *numbers)
            self.value(value.storage if value.shape else None)


def dump(path, *roots, **encoding):
    writer = Writer(**encoding)
    for root in roots:
        writer.value(root)
    path.write_bytes(writer.data)
    return path


def nn(name, *modules, **fields):
    """A module, of the package nn unless `name` has its own."""
    fields = {"output": EMPTY.copy(), "gradInput": EMPTY.copy(), **fields}
    return Object(
        name if "." in name else f"nn.{name}", fields | ({"modules": list(modules)} if modules else {})
    )


def size(*sizes):
    return Storage(np.array(sizes, "i8"))


def window(kernel, stride=1, pad=0):
    return {"kH": kernel, "kW": kernel, "dH": stride, "dW": stride, "padH": pad, "padW": pad}


class Layers:
    """Makes layers with seeded weights. `hollow` ones store a single number, so that they can be of any size."""

    def __init__(self, dtype="f4", hollow=False, biases=None, eps=1e-5):
        self.generator, self.dtype, self.hollow = np.random.default_rng(0), dtype, hollow
        self.biases, self.eps = biases, eps

    def random(self, *shape, low=-0.5, high=0.5):
        if self.hollow:
            return View(Storage(np.ones(1, self.dtype)), shape, (0,) * len(shape))
        return self.generator.uniform(low, high, shape).astype(self.dtype)

    def linear(self, inputs, outputs):
        shapes = {"weight": (outputs, inputs), "bias": (outputs,)}
        shapes |= {"gradWeight": shapes["weight"], "gradBias": shapes["bias"], "output": (3, outputs)}
        return nn("Linear", **{name: self.random(*shape) for name, shape in shapes.items()})

    def convolution(self, inputs, outputs, kernel, stride=1):
        bound = 1.5 / kernel / inputs**0.5
        weight = self.random(outputs, inputs, kernel, kernel, low=-bound, high=bound)
        biases = {"random": {"bias": self.random(outputs)}, "zero": {"bias": np.zeros(outputs, self.dtype)}}
        fields = window(kernel, stride, kernel // 2) | biases.get(self.biases, {})
        return nn("cudnn.SpatialConvolution", weight=weight, **fields)

    def norm(self, channels, name="SpatialBatchNormalization", spread="running_var"):
        shifts = {field: self.random(channels) for field in ("bias", "running_mean")}
        scales = {field: self.random(channels, low=0.5, high=1.5) for field in ("weight", spread)}
        return nn(name, eps=self.eps, momentum=0.1, affine=True, **shifts, **scales)

    def run(self, spelling, shapes):
        """Layers from letters: c takes the next of `shapes`, b is batch norm and r is ReLU."""
        shapes, layers = list(shapes), []
        channels = shapes[0][0]
        for letter in spelling:
            if letter == "c":
                channels = shapes[0][1]
                layers.append(self.convolution(*shapes.pop(0)))
            else:
                layers.append(self.norm(channels) if letter == "b" else nn("cudnn.ReLU", inplace=True))
        return layers

    def block(self, model, depth, inputs, base, stride, shortcut):
        middle, outputs = base * (2 if model == "wrn" else 1), base * (4 if depth >= 50 else 1)
        shapes = [(inputs, middle, 3, stride), (middle, outputs, 3)]
        if depth >= 50:
            shapes = [(inputs, middle, 1), (middle, middle, 3, stride), (middle, outputs, 1)]
        branch = "r".join(["cb"] * len(shapes))
        if model == "preact" or (model == "addbn" and depth >= 50):
            branch = ("br" if model == "preact" else "") + branch[:-1]
        shortcut = shortcut or ("cb" if depth >= 50 and model != "addbn" else "c")
        side = nn("Identity")
        if inputs != outputs:
            side = nn("Sequential", *self.run(shortcut, [(inputs, outputs, 1, stride)]))
        after = self.run({"preact": "", "addbn": "br"}.get(model, "r"), [(outputs,)])
        fork = nn("ConcatTable", nn("Sequential", *self.run(branch, shapes)), side)
        return nn("Sequential", fork, nn("CAddTable"), *after), outputs

    def resnet(self, model, depth, width=2, classes=3, shortcut=None, pooling=1):
        """In SINGA's layout, unless `shortcut` spells another. With `pooling` 1, for images of 32 by 32."""
        layers = [*self.run("cbr", [(3, width, 7, 2)]), nn("SpatialMaxPooling", **window(3, 2, 1))]
        channels = width
        for s, count in enumerate(STAGES[depth]):
            blocks = []
            for b in range(count):
                block, channels = self.block(
                    model, depth, channels, width << s, 2 if s and not b else 1, shortcut
                )
                blocks.append(block)
            layers.append(nn("Sequential", *blocks))
        layers += self.run("br" if model == "preact" else "", [(channels,)])
        layers += [nn("cudnn.SpatialAveragePooling", **window(pooling))]
        layers += [nn("View", size=size(channels), numInputDims=3), self.linear(channels, classes)]
        return nn("Sequential", *layers)


def forward(path, images):
    with torch.no_grad():
        return tf.to_module(path)(images)


def images(dtype=torch.float32):
    return torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0), dtype=dtype)
