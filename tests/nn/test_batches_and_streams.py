"""Padded batches and streams give what each whole utterance gives by itself."""

import itertools
import random

import pytest
import torch

import tensorferry as tf
from support.graphs import random_graph
from support.nnet3 import assert_close, initialise, lstm_config, noise, tdnnf_config
from support.speech import NEED_THE_FUTURE, NETWORKS, assert_same, inputs_for, module_of, outputs_of
from tensorferry.nn import registry

pytestmark = pytest.mark.filterwarnings("ignore:.*stride 1 was assumed")

SEEDS = [*range(24), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(24, 300))]
MEMORY = "<Fsmn> 1 1 <LOrder> 2 <ROrder> 2 <LStride> 2 <RStride> 1 [ 1\n 0.5 ]\n [ 0.25\n -1 ]\n"
RNN = "<RecurrentComponent> 1 2 [ 0.5 -0.3 ]\n [ 0.8 ]\n [ 0.4 ]\n"


def check_batch(module, lengths):
    feats, *ivectors = inputs_for(module, len(lengths), max(lengths) + 2)
    for row, length in zip(feats, lengths, strict=True):
        row[length:] = torch.nan
    found = outputs_of(module(feats, *ivectors, lengths=torch.tensor(lengths)))
    for row, length in enumerate(lengths):
        alone = outputs_of(module(feats[row, :length], *(ivector[row] for ivector in ivectors)))
        for output, expected in zip(found, alone, strict=True):
            assert_close(output[row, : len(expected)], expected)
            assert not output[row, len(expected) :].any()


def check_stream(module, frames, sizes):
    feats, *ivectors = (tensor[0] for tensor in inputs_for(module, 1, frames))
    stream, pieces, rest = module.stream(*ivectors), [], feats
    sizes = itertools.cycle(sizes)
    while len(rest):
        size = next(sizes)
        pieces.append(outputs_of(stream.push(rest[:size])))
        rest = rest[size:]
    pieces.append(outputs_of(stream.finish()))
    assert_same([torch.cat(parts) for parts in zip(*pieces, strict=True)], module(feats, *ivectors))


def check_streams(module):
    for frames, sizes in [(23, [0, 1, 7, 2]), (4, [1]), (9, [100]), (1, [1])]:
        check_stream(module, frames, sizes)


def nnet1(folder, body):
    (folder / "model.nnet").write_text(f"<Nnet>\n{body}\n</Nnet>\n")
    return folder / "model.nnet"


@pytest.mark.parametrize("name", NETWORKS)
def test_samples(name):
    module = module_of(name)
    check_batch(module, [21, 34, 16] if "xvector" in name else [21, 1, 8])
    if name in NEED_THE_FUTURE:
        with pytest.raises(tf.UsageError, match="needs the whole utterance"):
            module.stream()
    else:
        check_stream(module, 23, [0, 1, 7, 2])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed, tmp_path):
    module = tf.to_module(random_graph(tmp_path, seed), frame_subsampling=1 + seed % 3).requires_grad_(False)
    try:
        check_batch(module, [13, 24, 17])
        check_stream(module, 20, [2, 0, 5, 1])
    except tf.UsageError as error:
        assert "backward in time" in str(error) or "exists only at some times" in str(error)


@pytest.mark.parametrize("subsampling", [1, 3])
@pytest.mark.parametrize(
    "directions", [None, [-1], [1], [-1, 1]], ids=["tdnnf", "forward", "backward", "both"]
)
def test_networks_from_nnet3_init(directions, subsampling, tmp_path):
    config = lstm_config(random.Random(5), directions) if directions else tdnnf_config(random.Random(5))
    module = tf.to_module(initialise(tmp_path, config), frame_subsampling=subsampling).requires_grad_(False)
    check_batch(module, [14, 1, 9, 22])
    if 1 in (directions or []):
        with pytest.raises(tf.UsageError, match=r"node 'lstm.*runs backward in time"):
            module.stream()
    else:
        check_streams(module)


@pytest.mark.parametrize(
    "options", [{}, {"frame_subsampling": 3}, {"output": [3, 0, 2], "frame_subsampling": 2}]
)
def test_nnet1_layers_each_see_the_edges(options, tmp_path):
    sides = f"<NestedNnet> 1 <Nnet> {MEMORY} </Nnet> <NestedNnet> 2 <Nnet> <Splice> 1 1 [ 3 ] </Nnet>"
    parallel = f"<ParallelComponent> 2 2 <NestedNnetCount> 2 {sides} </ParallelComponent>"
    module = tf.to_module(nnet1(tmp_path, f"<Splice> 2 1 [ -1 2 ] {parallel} {RNN} {MEMORY}"), **options)
    check_batch(module, [9, 1, 14])
    check_streams(module)


@pytest.mark.parametrize(("name", "subsampling"), [("nnet3_tdnnf.mdl", 3), ("nnet3_lstm.mdl", 1)])
def test_rows_come_as_early_as_they_can_and_state_is_bounded(name, subsampling):
    module = module_of(f"kaldi/{name}", frame_subsampling=subsampling)
    feats, *ivectors = inputs_for(module, 2, 60)
    stream, rows, held = module.stream(*ivectors), 0, set()
    for time in range(60):
        rows += stream.push(feats[:, time : time + 1]).shape[1]
        assert rows == max((time - module.right_context) // subsampling + 1, 0)
        if time > 20:
            held.add(sum(tensor.untyped_storage().nbytes() for tensor in stream._state))
    assert len(held) == 1


def test_a_stream_copies_its_input_and_ends_once():
    module = module_of("kaldi/nnet1_transform.nnet")
    feats, stream = inputs_for(module, 1, 9)[0][0], module.stream()
    buffer = torch.empty_like(feats[:1])
    rows = [stream.push(buffer.copy_(frame)) for frame in feats]
    with pytest.raises(tf.UsageError, match="same batch"):
        stream.push(feats[None])
    assert_close(torch.cat([*rows, stream.finish()]), module(feats))
    with pytest.raises(tf.UsageError, match="has finished"):
        stream.push(feats)
    assert module.stream().finish().shape == (0, rows[0].shape[1])


@pytest.mark.parametrize(
    "name", ["nnet3_xvector.raw", "public_tflite_stats_windowed.raw", "nnet1_blstm.nnet"]
)
def test_padding_gets_no_gradient_and_spoils_none(name):
    module = module_of(f"kaldi/{name}")
    feats = inputs_for(module, 2, 30)[0].requires_grad_()
    module(feats, lengths=[30, 18]).square().sum().backward()
    alone = feats[1, :18].detach().requires_grad_()
    module(alone).square().sum().backward()
    assert_close(feats.grad[1], torch.cat([alone.grad, torch.zeros(12, module.input_dim)]), 1e-3)


def test_a_stream_follows_the_dtype():
    module = module_of("fsmn/single_strided/model.pt").double()
    feats, stream = inputs_for(module, 1, 9)[0][0].double(), module.stream()
    assert_close(torch.cat([stream.push(feats), stream.finish()]), module(feats), 1e-12)


def test_bad_lengths():
    module = module_of("kaldi/nnet3_xvector.raw")
    for lengths in ([20], [20, 0], [20, 21], [20.0, 19.0], [[20, 20]]):
        with pytest.raises(tf.UsageError, match="lengths must be 2 whole numbers from 1 to 20"):
            module(noise(2, 20, 5), lengths=lengths)
    with pytest.raises(tf.UsageError, match="too short"):
        module(noise(2, 20, 5), lengths=[20, 14])


def test_a_registered_nnet1_layer_never_sees_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @tf.nn.register_layer("nnet1", "Centre")
    class Centre(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()

        def forward(self, x):
            return x - x.mean(1, keepdim=True)

    module = tf.to_module(nnet1(tmp_path, "<Centre> 2 2"))
    check_batch(module, [5, 9])
    with pytest.raises(tf.UsageError, match="registered nnet1 layer"):
        module.stream()


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("nnet3_tdnnf.mdl", ["output-xent", "output"]),
        ("nnet3_lstm.mdl", ["lstm1.rp", "output", "tdnn1.relu"]),
        ("nnet3_xvector.raw", ["tdnn6.affine", "tdnn4.relu", "output"]),
        ("nnet2_pnorm.mdl", [2, 0]),
        ("nnet1_dnn.nnet", [1]),
    ],
)
def test_several_outputs_equal_each_by_itself(name, nodes):
    module = module_of(f"kaldi/{name}", output=nodes)
    inputs = inputs_for(module, 2, 19)
    assert isinstance(module(*inputs), tuple)
    assert_same(module(*inputs), [module_of(f"kaldi/{name}", output=node)(*inputs) for node in nodes])
    check_batch(module, [19, 16])
    if "xvector" not in name:
        check_stream(module, 14, [3, 1])
