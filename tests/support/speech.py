"""The sample speech networks, and inputs for them."""

import torch

import tensorferry as tf
from support import sample, sample_names
from support.nnet3 import assert_close, noise

KALDI = [name for name in sample_names("kaldi/*.io.npz", ".io.npz") if not name.endswith(".txt")]
NETWORKS = [*KALDI, *sample_names("fsmn/*/model.pt")]
RECURRENT = [name for name in KALDI if any(word in name for word in ("lstm", "rnn", "gru", "old_binary"))]
NEED_THE_FUTURE = [
    name for name in KALDI if any(word in name for word in ("blstm", "sentavg", "basis", "xvector"))
]


def module_of(name, **options):
    return tf.to_module(sample(name), **options).requires_grad_(False)


def inputs_for(module, batch, frames):
    feats = noise(batch, frames, module.input_dim, seed=frames)
    return (feats, noise(batch, module.ivector_dim, seed=batch)) if module.ivector_dim else (feats,)


def outputs_of(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def assert_same(found, expected):
    for one, wanted in zip(outputs_of(found), outputs_of(expected), strict=True):
        assert_close(torch.as_tensor(one), wanted)


def in_onnxruntime(model):
    """A function from the model's inputs, in order, to its outputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})
