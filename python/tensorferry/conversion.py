"""`convert`, `load` and `save`."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from tensorferry import _core, document, dtypes, formats, reading, selection
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import UsageError, about, check_choice
from tensorferry.files.source import PathLike
from tensorferry.placement import Placement
from tensorferry.report import Report
from tensorferry.tensor import Tensor
from tensorferry.threads import using_threads
from tensorferry.tree import transform
from tensorferry.writing import Output, Progress

if TYPE_CHECKING:
    from tensorferry.maps import Map


def convert(
    source: PathLike,
    target: PathLike,
    *,
    to: str | None = None,
    from_: str | None = None,
    dtype: object = None,
    allow_overflow: bool = False,
    select: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    strip_prefix: str | Sequence[str] = (),
    map: PathLike | Map | None = None,
    reverse: bool = False,
    layers: Mapping[str, str] | None = None,
    like: PathLike | None = None,
    raw: bool = False,
    dense: bool = False,
    void_as: object = None,
    max_shard_size: int | str | None = None,
    device: str = "cpu",
    verify: bool = False,
    fsync: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Convert a checkpoint. The options are those of `tensorferry convert`, and apply in the order given here."""
    if (reverse or layers) and map is None:
        raise UsageError("--reverse and --layer go with --map")
    cast = _Cast(dtype, allow_overflow)
    if like is None:  # A usage error should not wait for a long read.
        Placement(os.fspath(target), to, max_shard_size)
    with Output(
        force=force,
        dry_run=dry_run,
        verify=verify,
        fsync=fsync,
        device=device,
        threads=threads,
        progress=progress,
    ) as output:
        checkpoint = reading.open(source, from_=from_)
        output.protect(checkpoint)
        if not raw:
            checkpoint = reading.interpreted(checkpoint)
        if select:
            checkpoint = _select(checkpoint, select)
        if include or exclude:
            checkpoint = selection.filter_names(checkpoint, include, exclude)
        if strip_prefix:
            checkpoint = selection.strip_prefixes(checkpoint, strip_prefix)
        if dense:
            checkpoint = selection.make_dense(checkpoint)
        if void_as is not None:
            checkpoint = selection.view_voids(checkpoint, dtypes.named(void_as))
        if map is not None:
            from tensorferry import maps

            rules = maps.chosen(map, reverse)
            output.protect(rules.location)
            checkpoint = rules.apply(checkpoint, layers=layers)
        _save(output, checkpoint, target, to, like, cast, max_shard_size)
    cast.report_losses(output.report)
    return output.report


def save(
    obj: Any,
    target: PathLike,
    *,
    to: str | None = None,
    like: PathLike | None = None,
    dtype: object = None,
    allow_overflow: bool = False,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
    verify: bool = False,
    fsync: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Save PyTorch, NumPy or lazy tensors in any nesting, a `Checkpoint`, or a module."""
    cast = _Cast(dtype, allow_overflow)
    with Output(
        force=force, dry_run=dry_run, verify=verify, fsync=fsync, threads=threads, progress=progress
    ) as output:
        torch = sys.modules.get("torch")
        is_module = torch is not None and isinstance(obj, torch.nn.Module)
        if (
            is_module
            and like is None
            and Placement(os.fspath(target), to, None).format.name.startswith("kaldi")
        ):
            from tensorferry.nn.sequential import as_nnet1

            obj = as_nnet1(obj)
        checkpoint = obj if isinstance(obj, Checkpoint) else Checkpoint(obj)
        if metadata:
            if not all(isinstance(part, str) for item in metadata.items() for part in item):
                raise UsageError("metadata maps strings to strings")
            checkpoint = checkpoint.replace(metadata={**checkpoint.metadata, **metadata})
        _save(output, checkpoint, target, to, like, cast, max_shard_size)
    cast.report_losses(output.report)
    return output.report


def load(
    source: PathLike,
    framework: Literal["torch", "numpy", "lazy"] = "torch",
    *,
    device: Any = None,
    dtype: object = None,
    select: str | None = None,
    from_: str | None = None,
    raw: bool = False,
    threads: int | None = None,
) -> Any:
    """The nested object, as `torch.load` would give it, with foreign objects as plain data."""
    check_choice("the framework", framework, ("torch", "numpy", "lazy"))
    if device is not None and framework != "torch":
        raise UsageError("a device goes with framework='torch'")
    loaded: dict[Hashable, Any] = {}

    def values(name: str, tensor: Tensor) -> Any:
        identity = tensor._identity
        if identity not in loaded:
            with about(f"tensor {name!r}"):
                as_torch = framework == "torch" and tensor.kind != "non-numeric"
                loaded[identity] = tensor.torch(device) if as_torch else tensor.numpy()
        return loaded[identity]

    with using_threads(threads):
        checkpoint = reading.open(source, from_=from_)
        checkpoint = checkpoint if raw else reading.interpreted(checkpoint)
        checkpoint = _select(checkpoint, select) if select else checkpoint
        checkpoint = _Cast(dtype, False).apply(checkpoint)
        if framework == "lazy":
            return checkpoint.tree
        checkpoint._check_growth()
        if framework == "numpy":
            return transform(checkpoint.tree, values)
        from tensorferry.interop import with_torch_values

        return transform(with_torch_values(document.retie(checkpoint).tree), values)


class _Cast:
    """The --dtype option, and what it lost."""

    def __init__(self, dtype: object, allow_overflow: bool) -> None:
        self._dtype = None if dtype is None else dtypes.named(dtype)
        self._tally = _core.CastTally(allow_overflow)
        check_choice("--dtype", self._dtype, dtypes.FLOATS, optional=True)

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        return selection.cast_floats(checkpoint, self._dtype, self._tally) if self._dtype else checkpoint

    def report_losses(self, report: Report) -> None:
        if self._tally.overflowed:
            report.warn(f"the cast to {self._dtype} made finite values infinite: {self._tally.overflowed}")
        if self._tally.zeroed:
            report.warn(f"the cast to {self._dtype} made tiny values zero: {self._tally.zeroed}")


def _select(checkpoint: Checkpoint, path: str) -> Checkpoint:
    """A format with networks inside other containers has a `select` hook that keeps their description."""
    owner = "t7" if checkpoint.network and checkpoint.network["kind"] == "torch7" else checkpoint.format
    selected: Checkpoint = (formats.hook(owner, "select") or selection.select)(checkpoint, path)
    return selected


def _save(
    output: Output,
    checkpoint: Checkpoint,
    target: PathLike,
    to: str | None,
    like: PathLike | None,
    cast: _Cast,
    max_shard_size: int | str | None,
) -> None:
    if like is not None:
        from tensorferry.templates import put_into

        template = reading.open(like)
        output.protect(template)
        # A suffix that says nothing, or only "pickle", leaves the format to the template.
        by_name = formats.for_name(os.fspath(target))
        if to is None and (by_name is None or (by_name.name, template.format) == ("pickle", "pdnn")):
            to = template.format
        checkpoint = put_into(checkpoint, template)
    output.save(cast.apply(checkpoint), target, to=to, max_shard_size=max_shard_size)
