"""Moving a ResNet's tensors to new names, with an account of where each came from."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.history import parts_of
from tensorferry.checkpoint.tree import join
from tensorferry.formats.torch7.network.modules import Module
from tensorferry.recipes._resnet.structure import ResNet
from tensorferry.tensors.tensor import Tensor

EPS = 1e-5  # of batch norm, by default, in Torch7 and PyTorch


class Renaming:
    """Takes parts from a network's checkpoint, and collects `parts` under their new names."""

    def __init__(self, checkpoint: Checkpoint, network: ResNet) -> None:
        self.parts: dict[str, Part] = {}
        self.warnings: list[str] = []
        self._checkpoint = checkpoint
        self._zero_biases: set[str] = set()
        if network.softmax:
            self.warnings.append(
                f"the final {network.softmax.node.class_name} is left out, so the output is logits"
            )

    def take(self, module: Module, field: str) -> Part:
        return Part.of(self._checkpoint, join(module.path, field))

    def bias(self, module: Module) -> Part | None:
        """A module's bias, or None if it is absent or all zeros."""
        if "bias" not in module.state:
            return None
        part = self.take(module, "bias")
        if any(part.tensor.tobytes()):
            return part
        self._zero_biases.update(part.sources)
        return None

    def classifier_bias(self, module: Module) -> Part:
        if "bias" in module.state:
            return self.take(module, "bias")
        weight = self.take(module, "weight").tensor
        return Part(Tensor.full(weight.shape[:1], 0, weight.dtype), (), ("zero",))

    def finish(self, **entries: Any) -> Checkpoint:
        """The renamed checkpoint, with plain `entries` after its tensors."""
        parts = parts_of(self._checkpoint)
        reasons = {
            name: "an all-zero bias"
            if self._zero_biases.intersection(part.sources)
            else "no part of the model"
            for name, part in parts.items()
        }
        result = derive(self._checkpoint, self.parts | entries, dropped=reasons, network=None)
        result.warnings = self.warnings  # The reader's are about the parts of the graph that were left out.
        return result
