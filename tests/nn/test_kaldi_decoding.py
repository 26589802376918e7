"""Chunks, online i-vectors and priors, against real Kaldi."""

import random
import shutil

import pytest
import torch

import tensorferry as tf
from support import sample
from support.graphs import random_graph
from support.nnet3 import affine, assert_close, initialise, kaldi_output, lstm_config, noise, tdnnf_config


def copy_of(name, folder):
    return folder / shutil.copy(sample(f"kaldi/{name}"), folder)


def with_online_ivectors(model, feats, ivectors, period, *options):
    tf.save({"utterance": ivectors}, model.parent / "online.ark", force=True)
    online = f"--online-ivectors=ark:{model.parent / 'online.ark'}", f"--online-ivector-period={period}"
    return kaldi_output("nnet3-compute", model, feats, *online, *options)


def check_online(model, subsampling, cases):
    module = tf.to_module(model, frame_subsampling=subsampling)
    for frames, period, chunk in cases:
        feats, ivectors = (
            noise(frames, module.input_dim),
            noise(-(-frames // period), module.ivector_dim, seed=1),
        )
        options = f"--frame-subsampling-factor={subsampling}", f"--frames-per-chunk={chunk or 50}"
        found = module(feats, online_ivectors=ivectors, online_ivector_period=period, frames_per_chunk=chunk)
        assert_close(found, with_online_ivectors(model, feats, ivectors, period, *options))


@pytest.mark.parametrize("subsampling", [1, 3])
@pytest.mark.parametrize(
    "name",
    [
        "nnet3_tdnnf.mdl",
        "nnet3_cnn.raw",
        pytest.param("public_xiaomi_tdnnf_final.mdl", marks=pytest.mark.slow),
    ],
)
def test_online_ivectors_on_samples(name, subsampling, tmp_path):
    check_online(
        copy_of(name, tmp_path), subsampling, [(137, 10, None), (41, 3, 7), (22, 5, 600), (1, 10, 50)]
    )


@pytest.mark.parametrize("seed", range(4))
def test_online_ivectors_on_random_networks(seed, tmp_path):
    config = tdnnf_config(random.Random(seed))
    if seed >= 2:  # Kaldi restarts the recurrences in each chunk.
        first = "input-node name=ivector dim=3\n" + affine(
            "both", "Append(input, ReplaceIndex(ivector, t, 0))", 11, 8
        )
        config = lstm_config(random.Random(seed), [-1, 1]).replace("Offset(input,", "Offset(both,") + first
    check_online(initialise(tmp_path, config, seed), (1, 3)[seed % 2], [(64, 4, 20), (51, 10, 50)])


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))]
)
def test_online_ivectors_on_random_graphs(seed, tmp_path):
    model, subsampling = random_graph(tmp_path, seed), 1 + seed % 3
    try:
        check_online(model, subsampling, [(48, 5, 20)])
    except tf.UsageError:  # Some rows do not exist, and then Kaldi must fail too.
        options = f"--frame-subsampling-factor={subsampling}", "--frames-per-chunk=20"
        with pytest.raises(AssertionError, match=r"(?i)not computable|not all outputs were computable"):
            with_online_ivectors(model, noise(48, 2), noise(10, 2), 5, *options)
    except AssertionError as error:
        if "unsupported combinations of descriptors" not in str(error):
            raise
        pytest.skip("Kaldi cannot read one node at two scales in one sum")


def test_chunks_with_one_ivector_or_none(tmp_path):
    model, feats, ivector = copy_of("nnet3_lstm.mdl", tmp_path), noise(70, 4), noise(4)
    assert_close(tf.to_module(model)(feats, frames_per_chunk=50), kaldi_output("nnet3-compute", model, feats))
    module, feats = tf.to_module(copy_of("nnet3_cnn.raw", tmp_path)), noise(30, 6)
    assert_close(module(feats, ivector, frames_per_chunk=8), module(feats, ivector).detach())


def test_online_ivectors_in_a_padded_batch(tmp_path):
    module = tf.to_module(copy_of("nnet3_cnn.raw", tmp_path), frame_subsampling=3).requires_grad_(False)
    feats, ivectors, lengths = noise(3, 130, 6), noise(3, 13, 4, seed=1), [130, 8, 61]
    options = {"online_ivector_period": 10, "frames_per_chunk": 20}
    found = module(feats, lengths=lengths, online_ivectors=ivectors, **options)
    for row, length in enumerate(lengths):
        alone = module(feats[row, :length], online_ivectors=ivectors[row, : -(-length // 10)], **options)
        assert_close(found[row], torch.cat([alone, torch.zeros(44 - len(alone), alone.shape[1])]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"online_ivectors": noise(13, 4)}, "online_ivector_period must be a positive integer"),
        ({"online_ivectors": noise(13, 4), "online_ivector_period": 1}, "is online_ivector_period right"),
        ({"online_ivectors": noise(13, 5), "online_ivector_period": 10}, r"\[rows, 4\]"),
        ({"online_ivectors": noise(13, 4), "ivector": noise(4)}, "not both"),
        ({"ivector": noise(4), "frames_per_chunk": 0}, "frames_per_chunk must be a positive integer"),
    ],
)
def test_bad_online_ivectors(options, message):
    with pytest.raises(tf.UsageError, match=message):
        tf.to_module(sample("kaldi/nnet3_cnn.raw"))(noise(130, 6), **options)


def test_priors(tmp_path):
    model, feats = copy_of("nnet3_lstm.mdl", tmp_path), noise(20, 4)
    expected = kaldi_output("nnet3-compute", model, feats, "--use-priors=true")
    assert_close(tf.to_module(model, priors=True)(feats), expected)
    hidden, scores = tf.to_module(model, priors=True, output=["lstm2.m", "output"])(feats)
    assert_close(scores, expected)
    assert_close(hidden, tf.to_module(model, output="lstm2.m")(feats).detach())

    model = copy_of("nnet2_pnorm.mdl", tmp_path)
    module = tf.to_module(model, priors=True)
    feats = noise(20, module.input_dim)
    # This program scales each row to a sum of 1, which the decoders do not.
    assert_close(
        module(feats).softmax(-1), kaldi_output("nnet-am-compute", model, feats, "--divide-by-priors=true")
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nnet3_tdnnf.mdl", {}, "has no priors"),
        ("nnet1_dnn.nnet", {}, "holds no priors"),
        ("nnet3_lstm.mdl", {"output": "lstm2.m"}, "belong to the node 'output'"),
    ],
)
def test_priors_that_do_not_apply(name, options, message):
    with pytest.raises(tf.UsageError, match=message):
        tf.to_module(sample(f"kaldi/{name}"), priors=True, **options)
