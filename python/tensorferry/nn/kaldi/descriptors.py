"""Modules that were saved with `torch.save` may name these classes here."""

from tensorferry.formats.kaldi.network.descriptors import Combination, Read

__all__ = ["Combination", "Read"]
