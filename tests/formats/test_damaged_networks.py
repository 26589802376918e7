"""A description that was damaged on its way is an error that says where, in everything that reads one."""

import copy
import os
import random

import pytest

import tensorferry as tf
from support import sample

WRONG = [
    None,
    True,
    -1,
    0,
    7,
    2**31,
    2**70,
    1.5,
    1e300,
    "",
    "x",
    "a b",
    [],
    [0],
    [10**6],
    ["i", 1],
    {},
    {"number": 1},
]
TRIALS = int(os.environ.get("TENSORFERRY_DAMAGE_TRIALS", "25"))

# A sample, the recipe that gives it a description if `convert` does not, and the format that it goes back to.
NETWORKS = [
    ("kaldi/nnet1_parallel.nnet", None, "kaldi"),
    ("kaldi/nnet1_lstm.nnet", None, "kaldi-text"),
    ("kaldi/nnet2_pnorm.mdl", None, "kaldi"),
    ("kaldi/nnet3_zoo.raw", None, "kaldi-text"),
    ("kaldi/nnet3_xvector.raw", None, "kaldi"),
    ("fsmn/single/exact.kaldi.txt", None, "kaldi-text"),
    ("fsmn/single/exact.kaldi.txt", "fsmn", "kaldi-text"),
    ("pdnn/cnn.param", None, "pdnn"),
    ("pdnn/cnn.param", "pdnn", "pdnn"),
    ("torch7/made/nngraph.t7", None, "t7"),
    ("torch7/made/resnet18_w2_bias_runningstd.t7", None, "t7"),
]


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places(node[key])


def damage(network, rng):
    parent, key = rng.choice(list(places(network)))
    if rng.random() < 0.25:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(rng.choice(WRONG))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "recipe", "to"), NETWORKS)
def test_any_damage_gives_one_of_our_errors(tmp_path, monkeypatch, name, recipe, to):
    monkeypatch.setenv("TENSORFERRY_TRACEBACK", "1")
    sound, damaged, out = (tmp_path / file for file in ("sound.safetensors", "damaged.safetensors", "out"))
    (getattr(tf.recipes, recipe) if recipe else tf.convert)(sample(name), sound)
    original, rng = tf.open(sound), random.Random(name)
    uses = [
        lambda: tf.convert(damaged, out, to=to, force=True),
        lambda: tf.convert(sound, out, like=damaged, to=to, resize=to.startswith("kaldi"), force=True),
        lambda: tf.inspect(damaged, network=True),
        lambda: tf.to_module(damaged),
        lambda: tf.recipes.fsmn(damaged, out, force=True),
        lambda: tf.recipes.pdnn(damaged, out, to="kaldi", force=True),
        lambda: tf.recipes.torchvision(damaged, out, to="torch", force=True),
    ]
    messages = []
    for _ in range(TRIALS):
        network = copy.deepcopy(original.network)
        damage(network, rng)
        if network.get("kind") != original.network["kind"]:
            continue
        tf.save(original.replace(network=network), damaged, force=True)
        for use in uses:
            try:
                use()
            except tf.Error as error:
                messages.append(str(error))
    assert any("description is damaged: network." in message for message in messages)


def test_the_message_names_the_place(tmp_path):
    model = tf.open(sample("kaldi/nnet3_tdnnf.raw"))
    items = model.network["components"][2]["items"]
    position = next(index for index, item in enumerate(items) if item[0] == "i")
    items[position][1] = "wide"
    with pytest.raises(
        tf.InputError, match=rf"network.components\[2\].items\[{position}\]\[1\] should be a whole number"
    ):
        tf.save(model, tmp_path / "model.raw")


def test_a_transposed_weight_does_not_fit_a_torch7_network(tmp_path):
    tf.convert(sample("torch7/made/lenet.t7"), tmp_path / "model.safetensors")
    model = tf.open(tmp_path / "model.safetensors")
    name = next(name for name, tensor in model.items() if tensor.ndim == 2 and len(set(tensor.shape)) == 2)
    with pytest.raises(tf.InputError, match=f"wrong shape: '{name}'"):
        tf.save(tf.Checkpoint({**model, name: model[name].T}, network=model.network), tmp_path / "model.t7")
