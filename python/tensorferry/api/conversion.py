"""`convert`, `load` and `save`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from tensorferry.api import reading
from tensorferry.api.companions import save_model
from tensorferry.api.computing import Adapters, dequantized
from tensorferry.api.networks import check_resize, put_into, select_part
from tensorferry.api.output import Output
from tensorferry.api.report import Report
from tensorferry.api.target_files import TargetFiles
from tensorferry.checkpoint import Checkpoint, check_growth, description, selection
from tensorferry.checkpoint.casting import cast_floats, float_dtype, reporting_losses
from tensorferry.checkpoint.tree import transform, with_torch_values
from tensorferry.errors import UsageError, about, check_choice
from tensorferry.files.source import PathLike, Source
from tensorferry.plugin.registry import load_code
from tensorferry.runtime import Progress, using_threads
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, identity_of

if TYPE_CHECKING:
    from tensorferry.maps import MapOption


class Recipe:
    """The places at which a recipe that takes all the options of `convert` can change the checkpoint."""

    def after_selection(self, checkpoint: Checkpoint) -> Checkpoint:
        """Called once the user's options have chosen the tensors."""
        return checkpoint

    def after_decoding(self, checkpoint: Checkpoint) -> Checkpoint:
        """Called once the tensors are ordinary ones, and before adapters and maps are applied."""
        return checkpoint

    def before_writing(self, checkpoint: Checkpoint) -> Checkpoint:
        """Called last."""
        return checkpoint


_NO_RECIPE = Recipe()
_STREAMING_OPTIONS = {"to", "from_", "raw", "force", "fsync", "threads", "progress"}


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
    map: MapOption | None = None,
    reverse: bool = False,
    layers: Mapping[str, str] | None = None,
    set: Mapping[str, int] | None = None,
    like: PathLike | None = None,
    resize: bool = False,
    nest: str | None = None,
    raw: bool = False,
    dense: bool = False,
    dequantize: bool = False,
    lora: PathLike | Sequence[PathLike] | None = None,
    lora_scale: float | None = None,
    void_as: object = None,
    max_shard_size: int | str | None = None,
    companions: bool | None = None,
    device: str = "cpu",
    verify: bool = False,
    fsync: bool = False,
    force: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    _recipe: Recipe = _NO_RECIPE,
) -> Report:
    """Convert a checkpoint. The options are those of `tensorferry convert`, and apply in this order.

    Args:
        source: A file, folder, archive, URL or table specifier, or "-" for standard input.
        target: The file or folder to write, or "-" for standard output.
        from_: The source's format. By default it is found from the content.
        raw: Take the tensors as they are stored: no state dict is made, and codes are cast as they are.
        dense: Make quantised and sparse tensors ordinary ones.
        dequantize: The same as `dense`.
        select: The dotted path of the part to make the root.
        include: Globs of the names to keep.
        exclude: Globs of the names to drop.
        strip_prefix: Prefixes to remove from names.
        void_as: The dtype that NumPy's opaque bytes really have.
        lora: Adapters to merge into the weights, in order.
        lora_scale: A factor for every adapter's update.
        map: Name maps to apply in order, each a file, a built-in map's name or a `Map`.
        reverse: Apply their inverse.
        layers: Layer kinds by glob, for maps that ask.
        set: Sizes by name, for maps that calculate.
        like: A file whose structure and dtypes the tensors are put into.
        resize: Let the layers of that file's network take the new tensors' sizes.
        nest: A dotted path to put the result under.
        dtype: The type to cast floating-point tensors to.
        allow_overflow: Let that cast make finite values infinite.
        to: The target's format. By default its suffix tells.
        max_shard_size: Split the result into shards of this size, such as "5GB".
        companions: Whether to write the config and tokenizer too. By default, from a folder to a folder.
        device: "cuda" or "cuda:N" permutes and casts on a GPU.
        verify: Read the result back and compare it before it is published.
        fsync: Flush new files to the disk.
        force: Replace targets that exist.
        dry_run: Check and report everything, but write nothing.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """
    can_stream = _can_stream(locals())
    if (reverse or layers or set) and not map:
        raise UsageError("--reverse, --layer and --set go with --map")
    if nest is not None and not all(nest.split(".")):
        raise UsageError(f"--nest takes a key or a dotted path, such as state_dict, not {nest!r}")
    check_resize(resize, like)
    float_type = float_dtype(dtype)
    dense = dense or dequantize
    adapters = Adapters(lora, lora_scale)
    void_dtype = None if void_as is None else dtypes.named(void_as)
    unread: PathLike | Source = source
    keeps_values = False
    if like is None:  # A usage error should not wait for a long read.
        place = TargetFiles(os.fspath(target), to, max_shard_size)
        keeps_values = "ties" in place.format.keeps  # Those are the formats that store any tree.
        if place.format.table and can_stream:
            from tensorferry.api.streaming import copy_table

            with using_threads(threads):
                result = copy_table(
                    os.fspath(source), place, from_, force=force, fsync=fsync, progress=progress
                )
            if isinstance(result, Report):
                return result
            unread = result
    with Output(
        force=force,
        dry_run=dry_run,
        verify=verify,
        fsync=fsync,
        device=device,
        threads=threads,
        progress=progress,
    ) as output:
        checkpoint = reading.open(unread, from_=from_)
        output.protect(checkpoint)
        if not raw:
            checkpoint = reading.interpreted(checkpoint)
        # Before any selection, which could part the codes from their scales.
        if dense or adapters.locations or (float_type and not raw):
            checkpoint = dequantized(checkpoint, float_type, allow_overflow)
        if select:
            checkpoint = _select_to_write(checkpoint, select, keeps_values)
        if include or exclude:
            checkpoint = selection.filter_names(checkpoint, include, exclude)
        if strip_prefix:
            checkpoint = selection.strip_prefixes(checkpoint, strip_prefix)
        checkpoint = _recipe.after_selection(checkpoint)
        if dense:
            checkpoint = selection.make_dense(checkpoint)
        if void_dtype is not None:
            checkpoint = selection.view_voids(checkpoint, void_dtype)
        checkpoint = adapters.merge_into(_recipe.after_decoding(checkpoint))
        output.protect(checkpoint)  # Its inputs now include the adapters.
        if map is not None:
            from tensorferry.maps import Chain

            chain = Chain(map, reverse, layers, set)
            output.protect(*(each.location for each in chain.maps))
            checkpoint = chain.apply(checkpoint)
        if like is not None:
            checkpoint, to = put_into(
                checkpoint, like, os.fspath(target), to, output, resize=resize, allow_overflow=allow_overflow
            )
        if nest is not None:
            checkpoint = selection.nest(checkpoint, nest)
        checkpoint = _recipe.before_writing(cast_floats(checkpoint, float_type, allow_overflow))
        save_model(output, checkpoint, target, to=to, max_shard_size=max_shard_size, companions=companions)
    return output.report


def save(
    obj: Any,
    target: PathLike,
    *,
    to: str | None = None,
    like: PathLike | None = None,
    resize: bool = False,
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
    """Save tensors that a program holds, in any format.

    Args:
        obj: PyTorch, NumPy or lazy tensors in any nesting, a `Checkpoint`, or a module.
        target: The file or folder to write.
        to: Its format. By default its suffix tells.
        like: A file whose structure and dtypes the tensors are put into.
        resize: Let the layers of that file's network take the new tensors' sizes.
        dtype: The type to cast floating-point tensors to.
        allow_overflow: Let that cast make finite values infinite.
        metadata: Strings to store with the tensors, in formats that can.
        max_shard_size: Split the result into shards of this size, such as "5GB".
        verify: Read the result back and compare it before it is published.
        fsync: Flush new files to the disk.
        force: Replace targets that exist.
        dry_run: Check and report everything, but write nothing.
        threads: How many threads to use.
        progress: Called with the bytes done and the total.
    """
    check_resize(resize, like)
    float_type = float_dtype(dtype)
    with Output(
        force=force, dry_run=dry_run, verify=verify, fsync=fsync, threads=threads, progress=progress
    ) as output:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(obj, torch.nn.Module) and like is None:
            describe = TargetFiles(os.fspath(target), to, None).format.from_module
            obj = load_code(describe)(obj) if describe else obj
        checkpoint = obj if isinstance(obj, Checkpoint) else Checkpoint(obj)
        if float_type:
            checkpoint = dequantized(checkpoint, float_type, allow_overflow)
        if metadata:
            if not all(isinstance(part, str) for item in metadata.items() for part in item):
                raise UsageError("metadata maps strings to strings")
            checkpoint = checkpoint.replace(metadata={**checkpoint.metadata, **metadata})
        if like is not None:
            checkpoint, to = put_into(
                checkpoint, like, os.fspath(target), to, output, resize=resize, allow_overflow=allow_overflow
            )
        output.save(
            cast_floats(checkpoint, float_type, allow_overflow), target, to=to, max_shard_size=max_shard_size
        )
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
    dequantize: bool = False,
    threads: int | None = None,
) -> Any:
    """The nested object, as `torch.load` would give it, with foreign objects as plain data.

    What had to be changed or left out is reported through `warnings.warn`.

    Args:
        source: Anything that `open` takes.
        framework: Whether the tensors are PyTorch's, NumPy's, or lazy ones.
        device: Where PyTorch's tensors go.
        dtype: The type to cast floating-point tensors to.
        select: The dotted path of the part to load.
        from_: The source's format. By default it is found from the content.
        raw: Take the tensors as they are stored.
        dequantize: Make quantised and sparse tensors ordinary ones.
        threads: How many threads to use.
    """
    check_choice("the framework", framework, ("torch", "numpy", "lazy"))
    if device is not None and framework != "torch":
        raise UsageError("a device goes with framework='torch'")
    float_type = float_dtype(dtype)
    loaded: dict[Hashable, Any] = {}

    def values(name: str, tensor: Tensor) -> Any:
        identity = identity_of(tensor)
        if identity not in loaded:
            with about(f"tensor {name!r}"):
                as_torch = framework == "torch" and tensor.kind != "non-numeric"
                loaded[identity] = tensor.torch(device) if as_torch else tensor.numpy()
        return loaded[identity]

    with using_threads(threads):
        checkpoint = reading.open(source, from_=from_)
        checkpoint = checkpoint if raw else reading.interpreted(checkpoint)
        if dequantize or (float_type and not raw):
            checkpoint = dequantized(checkpoint, float_type)
        checkpoint = select_part(checkpoint, select) if select else checkpoint
        checkpoint = cast_floats(selection.make_dense(checkpoint) if dequantize else checkpoint, float_type)
        tree = checkpoint.tree
        if framework != "lazy":
            check_growth(checkpoint)
            tree = with_torch_values(description.retie(checkpoint).tree) if framework == "torch" else tree
            with reporting_losses([checkpoint], checkpoint.warn):
                tree = transform(tree, values)
    for message in checkpoint.warnings:
        warnings.warn(f"{os.fspath(source)}: {message}", stacklevel=2)
    return tree


def _select_to_write(checkpoint: Checkpoint, path: str, keeps_values: bool) -> Checkpoint:
    """--select. A part without tensors is a mistake, unless it is a config and the target is made for those."""
    part = select_part(checkpoint, path)
    if not (part or part.network or (keeps_values and isinstance(part.tree, dict | list))):
        selection.refuse_empty_selection(checkpoint, path)
    return part


def _can_stream(arguments: Mapping[str, object]) -> bool:
    """Whether none of the arguments of `convert` needs the whole checkpoint at once."""

    def is_unset(value: object, default: object) -> bool:
        return value is default or (isinstance(value, Collection) and (not value or value == default))

    defaults = convert.__kwdefaults__ or {}
    return all(is_unset(arguments[name], defaults[name]) for name in defaults.keys() - _STREAMING_OPTIONS)
