"""`inspect --network`, `--resize` and `average` for Kaldi's networks. Their code is imported on use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.formats.kaldi.network import stored
from tensorferry.plugin import FamilyHooks, Outline


def outline(checkpoint: Checkpoint) -> Outline | None:
    from tensorferry.formats.kaldi.network.outline import outline_of

    model = stored.model_of(checkpoint)
    return outline_of(model, checkpoint.warn) if model else None


def resize(
    parts: Mapping[str, Part], template: Checkpoint, target: str
) -> tuple[Mapping[str, Part], Checkpoint]:
    from tensorferry.formats.kaldi.network import resizing

    return resizing.resize(parts, template, target)


def average(mean: Checkpoint, sources: Sequence[Checkpoint], weights: Sequence[float]) -> Checkpoint:
    from tensorferry.formats.kaldi.network.averaging import correct_mean

    return correct_mean(mean, sources, weights)


HOOKS = FamilyHooks(outline=outline, resize=resize, average=average)
