"""The registry. A format is a module with these functions, and a line in `FORMATS`:

    recognise(source: Source) -> bool            by content, cheaply
    read(source: Source) -> Checkpoint           describing tensors, not loading them
    write(checkpoint, target: Target) -> Plan    laying the file out, not filling it

It may also have the hooks `interpret`, `select`, `adopt` and `as_read_back`; see docs/architecture.md.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import Any, NamedTuple

from tensorferry import _core, dtypes
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, UsageError, listing, near_miss
from tensorferry.files.names import split_compression, split_specifier
from tensorferry.files.source import Source
from tensorferry.tensor import Tensor
from tensorferry.tree import plain_paths


class Format(NamedTuple):
    name: str
    module_name: str
    suffixes: tuple[str, ...]
    keeps_ties: bool = False

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module_name}")


# In the order of recognition: the surest signatures first, and plain pickles after their dialects.
FORMATS = (
    Format("safetensors", "safetensors", (".safetensors",)),
    Format("torch", "torch", (".pt", ".pth", ".bin", ".ckpt", ".pth.tar"), keeps_ties=True),
    Format("npz", "npz", (".npz",)),
    Format("npy", "npy", (".npy",)),
    Format("kaldi", "kaldi", (".nnet", ".mdl", ".raw", ".mat", ".vec", ".dbn", ".feature_transform")),
    Format("kaldi-text", "kaldi", (".txt", ".mvn")),
    Format("ark", "kaldi.archive", (".ark",)),
    Format("ark-text", "kaldi.archive", (".ark.txt",)),
    Format("t7", "torch7", (".t7",), keeps_ties=True),
    Format("paddle", "paddle", (".pdparams", ".pdopt")),
    Format("pdnn", "pdnn", (".param",)),
    Format("pickle", "pickle", (".pkl", ".pickle"), keeps_ties=True),
)


class Target(NamedTuple):
    """What a writer is told about the file that it lays out."""

    format: str
    location: str
    pickle_protocol: int | None = None

    def values(self, name: str, tensor: Tensor, supported: Collection[str]) -> _core.View:
        """A tensor's values, or an error that says why this format cannot hold them and what helps."""
        try:
            view = tensor._view
        except InputError as error:
            raise InputError(f"cannot write tensor {name!r} as {self.format}: {error}") from None
        if view.dtype in supported:
            return view
        if view.dtype.startswith("void"):
            advice = "say what its bytes are with --void-as (such as --void-as bfloat16)"
        elif dtypes.kind(view.dtype) == "float":
            advice = "--dtype float32 widens it exactly"
        else:
            advice = "leave it out with --exclude, or choose another format with --to"
        raise InputError(f"cannot write tensor {name!r}: {self.format} has no {view.dtype}; {advice}")

    def wide_floats(self, name: str, tensor: Tensor, checkpoint: Checkpoint) -> _core.View:
        """For formats that have only float32 and float64."""
        if (
            tensor.kind == "dense"
            and dtypes.kind(tensor.dtype) == "float"
            and dtypes.item_size(tensor.dtype) < 4
        ):
            checkpoint.warn(
                f"{self.format} has no {tensor.dtype}, so it was widened to float32, which is exact"
            )
            tensor = tensor.cast("float32")
        return self.values(name, tensor, ("float32", "float64"))

    def only_tensor(self, checkpoint: Checkpoint, alternative: str) -> tuple[str, Tensor]:
        """For formats that hold one tensor."""
        if len(checkpoint) != 1:
            raise InputError(
                f"{self.format} holds one tensor but there are {len(checkpoint)}; "
                f"choose one with --select, or {alternative}"
            )
        self.warn_if_flattened(checkpoint)
        return next(iter(checkpoint.items()))

    def warn_if_flattened(self, checkpoint: Checkpoint) -> None:
        """For formats that hold named tensors and nothing else."""
        if lost := plain_paths(checkpoint.tree):
            checkpoint.warn(
                f"{self.format} holds only tensors, so these values are left out: {listing(lost)}"
            )
        self.warn_if_network_is_lost(checkpoint)

    def warn_if_network_is_lost(self, checkpoint: Checkpoint) -> None:
        if checkpoint.network:
            checkpoint.warn(
                f"{self.format} cannot hold the network's layers; the way back needs --like with the original"
            )


def named(name: str) -> Format:
    for format in FORMATS:
        if format.name == name:
            return format
    names = [format.name for format in FORMATS]
    raise UsageError(f"unknown format {name!r}{near_miss(name, names)}; the formats are {', '.join(names)}")


def for_name(location: str) -> Format | None:
    """The format that Kaldi's specifier names, or else the suffix under any compression."""
    words, path = split_specifier(location)
    if words:
        return named("ark-text" if "t" in words else "ark")
    name = split_compression(path)[0].lower()
    matches = [(len(suffix), f) for f in FORMATS for suffix in f.suffixes if name.endswith(suffix)]
    return max(matches)[1] if matches else None


def recognise(source: Source, candidates: Iterable[Format] = FORMATS) -> Format | None:
    return next((format for format in candidates if format.module.recognise(source)), None)


def hook(format_name: str | None, function: str) -> Callable[..., Any] | None:
    return getattr(named(format_name).module, function, None) if format_name else None
