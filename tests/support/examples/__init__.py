"""A small model in each format, for the conformance suite.

A format with a writer needs nothing here. One that is only read has a module of its name, with a function
`write(folder)` that makes a model in the folder and returns the path to open.
"""

import importlib

import tensorferry as tf
from support.models import weights

# What these formats hold instead of any tensors under any names.
_CONTENTS = {
    **dict.fromkeys(("npy", "kaldi", "kaldi-text"), weights()["a.weight"]),
    "pdnn": {"W0": weights()["a.weight"].T, "b0": weights()["a.bias"]},
}


def contents(format):
    return tf.Checkpoint(_CONTENTS.get(format.name, weights()))


def write(format, folder):
    if not format.writer:
        return importlib.import_module(f"{__name__}.{format.name.replace('-', '_')}").write(folder)
    path = folder / f"model{format.suffixes[0]}"
    tf.save(contents(format), path)
    return path
