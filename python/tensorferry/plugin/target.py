"""What a writer is told."""

from __future__ import annotations

from collections.abc import Collection

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint
from tensorferry.checkpoint.tree import plain_paths
from tensorferry.errors import InputError, listing
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, contents_of, view_of


class Target:
    """What a writer is told about the file that it lays out, and where it leaves its remarks.

    Attributes:
        format: The name of the format to write.
        location: The file's path or URL.
        index: Where to write an index of the file as well, if its specifier asks for one.
        pickle_protocol: The protocol that the caller asked for, if any.
        warnings: What the writer had to change or leave out.
        withdrawn: The reader's warnings and dropped names that do not hold for this format.
    """

    def __init__(self, format: str, location: str, pickle_protocol: int | None = None) -> None:
        self.format = format
        self.location = location
        self.index: str | None = None
        self.pickle_protocol = pickle_protocol
        self.warnings: list[str] = []
        self.withdrawn: set[str] = set()

    def warn(self, message: str) -> None:
        """Tell the user, once, of something that the format changes or leaves out."""
        if message not in self.warnings:
            self.warnings.append(message)

    def values(self, name: str, tensor: Tensor, supported: Collection[str]) -> _core.View:
        """A tensor's values, or an error that says why this format cannot hold them and what helps."""
        try:
            view = view_of(tensor)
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

    def all_values(self, checkpoint: Checkpoint, supported: Collection[str]) -> list[_core.View]:
        """`values` of each tensor, in order."""
        contents = contents_of(checkpoint.values())
        if all(pair and pair[0] in supported for pair in set(_core.dtypes_and_shapes(contents))):
            return [item for item in contents if isinstance(item, _core.View)]
        return [self.values(name, tensor, supported) for name, tensor in checkpoint.items()]

    def wide_floats(self, name: str, tensor: Tensor) -> _core.View:
        """A tensor's values as float32 or float64, for a format that has no others."""
        if (
            tensor.kind == "dense"
            and dtypes.kind(tensor.dtype) == "float"
            and dtypes.item_size(tensor.dtype) < 4
        ):
            self.warn(f"{self.format} has no {tensor.dtype}, so it was widened to float32, which is exact")
            tensor = tensor.cast("float32")
        return self.values(name, tensor, ("float32", "float64"))

    def only_tensor(self, checkpoint: Checkpoint, alternative: str) -> tuple[str, Tensor]:
        """The checkpoint's one tensor and its name, or an error that ends with the `alternative`."""
        if len(checkpoint) != 1:
            raise InputError(
                f"{self.format} holds one tensor but there are {len(checkpoint)}; "
                f"choose one with --select, or {alternative}"
            )
        self.warn_if_flattened(checkpoint)
        return next(iter(checkpoint.items()))

    def warn_if_flattened(self, checkpoint: Checkpoint) -> None:
        """Warn of all that a format of named tensors alone leaves out."""
        self.warn_if_values_are_lost(checkpoint)
        self.warn_if_network_is_lost(checkpoint)

    def warn_if_values_are_lost(self, checkpoint: Checkpoint) -> None:
        if lost := plain_paths(checkpoint.tree):
            self.warn(f"{self.format} holds only tensors, so these values are left out: {listing(lost)}")

    def warn_if_network_is_lost(self, checkpoint: Checkpoint) -> None:
        if checkpoint.network:
            self.warn(
                f"{self.format} cannot hold the network's layers; the way back needs --like with the original"
            )
