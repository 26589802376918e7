"""Networks made by real Kaldi and run by both, and what we write run by Kaldi."""

import random

import pytest
import torch
from torch import nn

import tensorferry as tf
from support import kaldi, run
from support.nnet3 import (
    affine,
    assert_close,
    initialise,
    kaldi_output,
    layer,
    lstm_config,
    nnet3_compute,
    noise,
    tdnnf_config,
    with_transitions,
)


def check_against_kaldi(model, ivector=None, subsampling=1, lengths=(1, 23)):
    module = tf.to_module(model, frame_subsampling=subsampling)
    info = kaldi("nnet3-info", model).decode()
    assert f"left-context: {module.left_context}\nright-context: {module.right_context}\n" in info
    for frames in lengths:
        feats = noise(frames, 8, seed=frames)
        expected = nnet3_compute(model, feats, f"--frame-subsampling-factor={subsampling}", ivector=ivector)
        assert_close(module(feats, ivector), expected)


@pytest.mark.parametrize("seed", range(4))
def test_random_tdnnf(seed, tmp_path):
    model = initialise(tmp_path, tdnnf_config(random.Random(seed)), seed)
    check_against_kaldi(model, noise(3), subsampling=(1, 3)[seed % 2])


@pytest.mark.parametrize("directions", [[-1], [1], [-1, 1]], ids=["forward", "backward", "both"])
@pytest.mark.parametrize("seed", range(3))
def test_random_lstm(seed, directions, tmp_path):
    model = initialise(tmp_path, lstm_config(random.Random(seed), directions), seed)
    check_against_kaldi(model, subsampling=(1, 3)[seed % 2])


ATTENTION = "num-heads=2 key-dim=2 value-dim=3 num-left-inputs=2 num-right-inputs=1 time-stride=2"
FILTER = "input-x-dim=4 input-y-dim=3 input-z-dim=2 filt-x-dim=2 filt-y-dim=2 filt-x-step=2 filt-y-step=1"
# Each defines the node `last`, from `input` (8 columns) or `wide` (24).
RARITIES = {
    "failover": layer("last", "NoOp", "Failover(Offset(input, -4), Offset(input, 1))", "dim=8"),
    "failover-recurrence": affine("last", "Append(input, Failover(Offset(last, -2), input))", 16, 8),
    "nested-times": layer(
        "last",
        "NoOp",
        "Append(Offset(Round(input, 4), 1), Round(Offset(input, -1), 3), Offset(Switch(input, Offset(input, 2)), 1))",
        "dim=24",
    ),
    "optional-append": layer(
        "last", "NoOp", "Append(input, IfDefined(Offset(Append(input, wide), 3)))", "dim=40"
    ),
    "distribute": layer("spread", "Distribute", "wide", "input-dim=24 output-dim=8")
    + affine("each", "spread", 8, 2)
    + layer("last", "NoOp", "Append(ReplaceIndex(each, x, 2), Offset(each, 1, 1), each)", "dim=6"),
    "coarse-statistics": layer(
        "moments", "StatisticsExtraction", "input", "input-dim=8 input-period=3 output-period=9"
    )
    + layer(
        "pool",
        "StatisticsPooling",
        "moments",
        "input-dim=17 input-period=9 left-context=18 right-context=9 num-log-count-features=2 output-stddevs=false",
    )
    + layer("last", "NoOp", "Append(Round(pool, 9), Offset(input, -2))", "dim=26"),
    "optional-attention": layer(
        "last",
        "RestrictedAttention",
        "fit",
        f"{ATTENTION} num-left-inputs-required=1 num-right-inputs-required=0",
    )
    + affine("fit", "input", 8, 22),
    "padded-convolution": layer(
        "last",
        "TimeHeightConvolution",
        "wide",
        "num-filters-in=3 num-filters-out=2 height-in=8 height-out=4 height-subsample-out=2 "
        "time-offsets=-2,0,1 height-offsets=-1,0,2 required-time-offsets=0 bias-stddev=1",
    ),
    **{
        f"convolution-{order}": layer(
            "last", "Convolution", "wide", f"{FILTER} num-filters=3 input-vectorization-order={order}"
        )
        for order in ("zyx", "yzx")
    },
    "dropout-mask": layer("mask", "DropoutMask", "input", "output-dim=8 dropout-proportion=0.3")
    + layer("last", "Dropout", "Sum(input, mask)", "dim=8 dropout-proportion=0.2"),
    "unprojected-gru": layer(
        "last", "GruNonlinearity", "Append(wide, IfDefined(Offset(cell, -1)))", "cell-dim=8 recurrent-dim=8"
    )
    + "dim-range-node name=cell input-node=last dim-offset=8 dim=8\n",
    "blocks": layer("norm", "BatchNorm", "wide", "dim=24 block-dim=6 target-rms=0.5")
    + layer("last", "Normalize", "norm", "dim=24 block-dim=8 target-rms=2 add-log-stddev=true"),
}


@pytest.mark.parametrize("name", RARITIES)
def test_rare_components_and_descriptors(name, tmp_path):
    wide = affine("sum", "input", 8, 24) + layer("wide", "Sigmoid", "sum", "dim=24")
    config = f"input-node name=input dim=8\n{wide}{RARITIES[name]}output-node name=output input=last\n"
    check_against_kaldi(initialise(tmp_path, config), lengths=[32])


def test_utterance_pooling_both_ways(tmp_path):
    pooling = "input-dim=17 left-context=0 right-context=10000 output-stddevs=true"
    config = (
        "input-node name=input dim=8\n"
        + affine("tdnn", "Append(Offset(input, -2), Offset(input, 3))", 16, 8)
        + layer("moments", "StatisticsExtraction", "tdnn", "input-dim=8")
        + layer("pool", "StatisticsPooling", "moments", pooling)
        + "output-node name=output input=pool\n"
    )
    model, feats = initialise(tmp_path, config), noise(120, 8)
    assert_close(tf.to_module(model)(feats)[0], kaldi_output("nnet3-xvector-compute", model, feats))
    # The last frames have windows of nearly equal values, whose deviation is all rounding.
    assert_close(tf.to_module(model, whole_utterance=False)(feats)[:110], nnet3_compute(model, feats)[:110])


@pytest.mark.parametrize(
    "line",
    [
        "SpliceComponent input-dim=12 context=-3:0:2 const-component-dim=4",
        "SpliceMaxComponent dim=12 context=-1:0:2",
        "SoftHingeComponent dim=12",
        "ScaleComponent dim=12 scale=30\nLogSoftmaxComponent dim=12",
        "MaxoutComponent input-dim=12 output-dim=4",
        "PnormComponent input-dim=12 output-dim=4 p=3",
        "PowerComponent dim=12 power=0.5",
        "ScaleComponent dim=12 scale=0.3",
        "PermuteComponent dim=12",
        "DropoutComponent dim=12 dropout-proportion=0.5 dropout-scale=1",
        "DctComponent dim=12 dct-dim=4 reorder=false dct-keep-dim=3",
        "DctComponent dim=12 dct-dim=4 reorder=true",
        "BlockAffineComponent input-dim=12 output-dim=6 num-blocks=3",
        "BlockAffineComponentPreconditioned input-dim=12 output-dim=6 num-blocks=2",
        "AffineComponentPreconditioned input-dim=12 output-dim=6",
        "MaxpoolingComponent input-dim=12 output-dim=4 pool-size=3 pool-stride=2",
        *(
            "Convolutional1dComponent input-dim=12 output-dim=6 patch-dim=2 patch-step=2 patch-stride=6 "
            f"appended-conv={appended}"
            for appended in ("true", "false")
        ),
    ],
)
def test_nnet2_components(line, tmp_path):
    (tmp_path / "config").write_text(line + "\n")
    kaldi("nnet-init", tmp_path / "config", tmp_path / "model")
    feats = noise(9, 12)
    assert_close(
        tf.to_module(tmp_path / "model")(feats), kaldi_output("nnet-compute", tmp_path / "model", feats)
    )


@pytest.mark.parametrize("way", ["save", "convert"])
def test_fine_tuned_model_runs_in_kaldi(way, tmp_path):
    model = with_transitions(initialise(tmp_path, tdnnf_config(random.Random(7))))
    feats, ivector, tuned = noise(30, 8), noise(3), tmp_path / "tuned.mdl"
    module = tf.to_module(model).train()
    before = module(feats, ivector)
    before.square().mean().backward()
    torch.optim.Adam(module.parameters(), lr=0.01).step()
    if way == "save":
        tf.save(module.state_dict(), tuned, like=model)
    else:
        torch.save(module.state_dict(), tmp_path / "tuned.pt")
        assert run("convert", tmp_path / "tuned.pt", tuned, "--like", model).status == 0
    after = module.eval()(feats, ivector)
    assert (after - before).abs().max() > 0.01
    assert_close(after, nnet3_compute(tuned, feats, ivector=ivector))


@pytest.mark.parametrize("to", ["kaldi", "kaldi-text"])
def test_sequential_runs_in_kaldi(to, tmp_path):
    torch.manual_seed(0)
    relu = nn.ReLU()
    module = nn.Sequential(
        nn.Tanh(),
        nn.Sequential(nn.Linear(8, 7), relu, nn.Dropout(0.2), nn.Identity()),
        *(
            nn.Linear(7, 6, bias=False),
            nn.PReLU(6),
            nn.Linear(6, 6),
            nn.LeakyReLU(0.1),
            nn.Linear(6, 9),
            relu,
        ),
        *(nn.Sigmoid(), nn.Linear(9, 4), nn.Softmax(-1)),
    ).eval()
    tf.save(module, tmp_path / "new.nnet", to=to)
    feats = noise(11, 8)
    assert_close(module(feats), kaldi_output("nnet-forward", tmp_path / "new.nnet", feats), 1e-6)
