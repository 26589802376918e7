"""Moving a ResNet's tensors to new names, with an account of where each came from."""

from __future__ import annotations

from typing import Any

from tensorferry.checkpoint import Checkpoint
from tensorferry.networks.parts import Part, assemble
from tensorferry.networks.resnet.structure import ResNet
from tensorferry.networks.torch7.modules import Module
from tensorferry.tensor import Tensor
from tensorferry.tree import join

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
        """None if it is absent or all zeros."""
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
        used = {source for part in self.parts.values() for source in part.sources}
        dropped = dict(self._checkpoint.dropped)
        for name in self._checkpoint:
            for source in self._checkpoint._origin(name)[0]:
                if source not in used:
                    dropped[source] = (
                        "an all-zero bias" if source in self._zero_biases else "no part of the model"
                    )
        accounted = self._checkpoint.replace(dropped=dropped, warnings=self.warnings)
        return assemble(accounted, self.parts, None, **entries)
