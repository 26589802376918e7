"""Modules that were saved with `torch.save` may name these classes here."""

from tensorferry.formats.kaldi.network.graph import Graph, Node, Window

__all__ = ["Graph", "Node", "Window"]
