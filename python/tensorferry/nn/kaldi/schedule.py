"""Modules that version 0.1.0 saved hold plans of these classes, which are dropped as they load."""

from tensorferry.nn.kaldi.plan import Outdated

Gather = Stage = Step = Outdated
