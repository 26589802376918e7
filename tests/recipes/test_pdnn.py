"""The `pdnn` recipe and PDNN modules, against Theano's outputs and real Kaldi."""

import pickle

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import fingerprints, run, sample, sample_names
from support.nnet3 import kaldi_output
from support.pdnn import assert_same, dense, read_json, write_json, write_pickle
from tensorferry.recipes import pdnn

pytestmark = pytest.mark.filterwarnings("ignore:.*sigmoid was assumed")

WITH_OUTPUTS = sample_names("pdnn/*.io.npz", ".io.npz")
ACTIVATIONS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "capped_relu": lambda x: np.clip(x, 0, 6),
    "linear": lambda x: x,
}


def nnet_forward(model, features):
    return kaldi_output("nnet-forward", model, features).numpy()


def forward(module, features):
    return module(torch.from_numpy(features)).detach().numpy()


def same_file(first, second):
    return fingerprints(tf.open(first)) == fingerprints(tf.open(second))


@pytest.mark.parametrize("name", WITH_OUTPUTS)
def test_kaldi_runs_the_export(tmp_path, name):
    io = np.load(sample(name + ".io.npz"))
    pdnn(sample(name), tmp_path / "final.nnet")
    np.testing.assert_allclose(nnet_forward(tmp_path / "final.nnet", io["input"]), io["output"], 0, 1e-5)


@pytest.mark.parametrize("name", WITH_OUTPUTS)
def test_module_matches_and_fits_the_recipes_file(tmp_path, name):
    io = np.load(sample(name + ".io.npz"))
    pdnn(sample(name), tmp_path / "recipe.pt")
    tf.convert(sample(name), tmp_path / "plain.safetensors")
    for file in (sample(name), tmp_path / "recipe.pt", tmp_path / "plain.safetensors"):
        module = tf.to_module(file)
        np.testing.assert_allclose(forward(module, io["input"]), io["output"], 0, 1e-5)
        torch.testing.assert_close(
            dict(module.state_dict()), torch.load(tmp_path / "recipe.pt"), rtol=0, atol=0
        )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_in_kaldi_and_pytorch_and_back(tmp_path, activation):
    arrays = dense((5, 8, 3), "named", activation)
    x = 4 * np.random.default_rng(1).standard_normal((9, 5), "float32")
    hidden = ACTIVATIONS[activation](x @ arrays[f"0 {activation} W"] + arrays[f"0 {activation} b"])
    expected = torch.softmax(torch.from_numpy(hidden @ arrays["logreg W"] + arrays["logreg b"]), -1).numpy()
    model = write_pickle(tmp_path / "a.pkl", arrays)
    np.testing.assert_allclose(forward(tf.to_module(model), x), expected, 0, 1e-5)
    pdnn(model, tmp_path / "a.txt")
    pdnn(tmp_path / "a.txt", tmp_path / "b.json", dialect="named")
    renamed = {key.replace(" relu", " rectifier"): array for key, array in arrays.items()}
    assert_same(read_json(tmp_path / "b.json"), renamed)
    np.testing.assert_allclose(nnet_forward(tmp_path / "a.txt", x), expected, 0, 1e-5)


def test_a_cnn_convolves_pools_and_comes_back(tmp_path):
    rng = np.random.default_rng(0)
    filters, bias, x = (rng.standard_normal(shape, "float32") for shape in [(2, 3, 1, 3), 2, (4, 3, 6)])
    head = dense((4, 5))
    arrays = {f"W0 {o} {i}": filters[o, i] for o, i in np.ndindex(2, 3)}
    arrays |= {"b0": bias, "W1": head["W0"], "b1": head["b0"]}
    convolution = {"input_shape": (4, 3, 1, 6), "filter_shape": filters.shape, "poolsize": (1, 2)}
    settings = {"hidden_layers_sizes": [], "n_outs": 5, "activation_text": "sigmoid"}
    write_pickle(
        tmp_path / "a.cfg", settings | {"conv_activation_text": "tanh", "conv_layer_configs": [convolution]}
    )
    model = write_json(tmp_path / "a.param", arrays)

    maps = np.zeros((4, 2, 4), "float32")
    for row, o, i in np.ndindex(4, 2, 3):
        maps[row, o] += np.convolve(x[row, i], filters[o, i, 0], "valid")
    hidden = np.tanh(maps + bias[:, None]).reshape(4, 4, 2).max(-1)
    expected = torch.softmax(torch.from_numpy(hidden @ arrays["W1"] + arrays["b1"]), -1)
    np.testing.assert_allclose(forward(tf.to_module(model), x.reshape(4, -1)), expected, 0, 1e-5)
    pdnn(model, tmp_path / "a.pt")
    pdnn(tmp_path / "a.pt", tmp_path / "b.param")
    assert_same(read_json(tmp_path / "b.param"), arrays)


def test_a_cnn_trains_exports_and_goes_back(tmp_path):
    original = sample("pdnn/cnn.param")
    module, x = tf.to_module(original), torch.rand(3, 264)
    module(x)[:, 0].sum().backward()
    torch.optim.SGD(module.parameters(), 1.0).step()
    tf.save(module.state_dict(), tmp_path / "tuned.param", like=original)
    assert not same_file(tmp_path / "tuned.param", original)
    tuned = tf.to_module(tmp_path / "tuned.param", cfg=sample("pdnn/cnn.cfg"))
    torch.testing.assert_close(torch.export.export(tuned, (x,)).module()(x), module(x))


def test_a_cnn_without_its_cfg_converts_but_cannot_run(tmp_path):
    (tmp_path / "a.param").write_bytes(sample("pdnn/cnn.param").read_bytes())
    pdnn(tmp_path / "a.param", tmp_path / "a.pt")
    with pytest.raises(tf.InputError, match="cfg="):
        tf.to_module(tmp_path / "a.pt")
    with pytest.raises(tf.InputError, match="--start-layer"):
        pdnn(tmp_path / "a.param", tmp_path / "a.nnet")
    assert len(pdnn(tmp_path / "a.param", tmp_path / "a.nnet", start_layer=2).written) == 4


def test_maxout_is_found_from_the_shapes_and_from_kaldi(tmp_path):
    (tmp_path / "a.param").write_bytes(sample("pdnn/maxout.param").read_bytes())
    assert "maxout" in pdnn(tmp_path / "a.param", tmp_path / "a.nnet").warnings[0]
    pdnn(tmp_path / "a.nnet", tmp_path / "b.param")
    assert same_file(tmp_path / "a.param", tmp_path / "b.param")


@pytest.mark.parametrize("name", ["kaldi_current.nnet", "kaldi_2015.nnet"])
def test_every_component_of_a_kaldi_file_is_read(tmp_path, name):
    pdnn(sample(f"pdnn/{name}"), tmp_path / "a.pkl")
    found, expected = (
        pickle.loads((tmp_path / "a.pkl").read_bytes()),
        tf.load(sample("pdnn/mx_dnn.pkl"), "numpy"),
    )
    assert_same(
        found, {key: np.zeros_like(array) if " d" in key else array for key, array in expected.items()}
    )


@pytest.mark.parametrize(("name", "label"), [("relu_export", "rectifier"), ("maxout_export", "maxout")])
def test_exports_that_kaldi_refuses_are_read(tmp_path, name, label):
    assert f"1 {label} W" in pdnn(sample(f"pdnn/{name}.nnet.txt"), tmp_path / "a.pkl").written


def test_unsupported_and_cut_off_kaldi_files(tmp_path):
    (tmp_path / "a.txt").write_text("<AffineTransform> 1 1 [ 2 ] [ 3 ] <Rescale> 1 1 [ 4 ]\n")
    with pytest.raises(tf.InputError, match="<Rescale>"):
        pdnn(tmp_path / "a.txt", tmp_path / "a.param")
    pdnn(write_json(tmp_path / "b.param", dense((9, 9, 2))), tmp_path / "b.nnet")
    (tmp_path / "b.nnet").write_bytes((tmp_path / "b.nnet").read_bytes()[:200])
    with pytest.raises(tf.InputError, match=r"offset|byte"):
        pdnn(tmp_path / "b.nnet", tmp_path / "a.param")


def test_dropout_is_folded_in_as_mxnet_does(tmp_path):
    options = ["--input-dropout", 0.2, "--dropout", "0.5,0.25", "--gradients"]
    assert run("pdnn", sample("pdnn/mx_dnn.pkl"), tmp_path / "a.pkl", *options).status == 0
    assert same_file(tmp_path / "a.pkl", sample("pdnn/mx_dropout.pkl"))


def test_dropout_scales_filters_by_the_keep_rate(tmp_path):
    pdnn(sample("pdnn/cnn.param"), tmp_path / "a.param", dropout=[0.75, 0, 0])
    original = read_json(sample("pdnn/cnn.param"))
    scaled = {key: array / 4 if key.startswith("W1") else array for key, array in original.items()}
    assert_same(read_json(tmp_path / "a.param"), scaled)


def test_zeroed_filters_get_a_warning(tmp_path):
    warnings = pdnn(sample("pdnn/cnn2file_defaults.param"), tmp_path / "a.pt").warnings
    assert ["layer 1 " in warning for warning in warnings if "all zeros" in warning] == [True]


def test_factors_apply_to_kaldi_input_at_any_depth(tmp_path):
    arrays = dense([2] * 13)
    pdnn(write_json(tmp_path / "a.param", arrays), tmp_path / "a.nnet")
    pdnn(tmp_path / "a.nnet", tmp_path / "b.param", factor=2, factors=[1] * 10 + [4, 0.5])
    by = {f"W{i}": 2 for i in range(10)} | {"W10": 8, "W11": 0.5}
    assert_same(
        read_json(tmp_path / "b.param"), {key: array * by.get(key, 1) for key, array in arrays.items()}
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"final": False}, ["0 sigmoid", "1 sigmoid", "2 sigmoid", "3 sigmoid"]),
        ({"start_layer": 3}, ["3 sigmoid", "logreg"]),
        ({"hidden_layers": 1}, ["0 sigmoid", "logreg"]),
        ({"bottleneck": True}, ["0 sigmoid", "1 sigmoid"]),
        ({"spec": "3:5:2:6:5:4", "start_layer": 4}, ["logreg"]),
    ],
)
def test_layer_selection(tmp_path, options, kept):
    arrays = dense((3, 5, 2, 6, 5, 4), "named")
    report = pdnn(write_pickle(tmp_path / "a.pkl", arrays), tmp_path / "b.json", **options)
    assert_same(read_json(tmp_path / "b.json"), {key: a for key, a in arrays.items() if key[:-2] in kept})
    assert sorted([*report.written, *report.dropped]) == sorted(arrays)


def test_training_state_is_dropped_or_kept_on_request(tmp_path):
    original = sample("pdnn/mx_kahan.pkl")
    assert len(pdnn(original, tmp_path / "bare.pt").dropped) == 12
    assert not pdnn(original, tmp_path / "a.pt", gradients=True, carries=True).dropped
    tf.to_module(tmp_path / "a.pt").load_state_dict(torch.load(tmp_path / "a.pt"))
    pdnn(tmp_path / "a.pt", tmp_path / "a.pkl", gradients=True, carries=True)
    assert same_file(tmp_path / "a.pkl", original)


def test_missing_gradients_are_zeros(tmp_path):
    report = pdnn(
        write_json(tmp_path / "a.json", dense((2, 3), "named")), tmp_path / "b.json", gradients=True
    )
    assert "zeros" in report.warnings[0]
    assert not read_json(tmp_path / "b.json")["logreg dW"].any()


def test_a_plain_sequential_becomes_pdnn(tmp_path):
    layers = [layer for _ in range(6) for layer in (torch.nn.Linear(3, 3), torch.nn.Tanh())]
    module, x = torch.nn.Sequential(*layers[:-1], torch.nn.Softmax(-1)), torch.rand(4, 3)
    torch.save({"state_dict": dict(sorted(module.state_dict().items()))}, tmp_path / "a.pt")
    pdnn(tmp_path / "a.pt", tmp_path / "a.pkl.gz", activation="tanh")
    torch.testing.assert_close(tf.to_module(tmp_path / "a.pkl.gz")(x), module(x))


@pytest.mark.parametrize(
    ("changes", "options", "status", "message"),
    [
        ({"W1": np.ones((2, 5))}, [], 3, "is [2] but should be [5]"),
        ({"W1": np.ones((4, 2))}, [], 3, "takes 4 inputs"),
        ({"W4": np.ones((4, 2))}, [], 3, "layer 4 has no b"),
        ({"W4": np.ones((4, 2)), "b4": np.ones(2)}, [], 3, "layer 3 is missing"),
        ({"logreg b": np.ones(2)}, [], 3, "dialects"),
        ({}, ["--hidden-layers", 1], 3, "--no-final"),
        ({}, ["--spec", "3:5:4"], 3, "3:5:2:4"),
        ({}, ["--hidden-layers", 3], 2, "2 hidden layers"),
        ({}, ["--dropout", "0.5,0.5,0"], 2, "2 hidden layers"),
        ({}, ["--dropout", "0.5,1"], 2, "below 1"),
        ({}, ["--factors", "1,2"], 2, "3 layers"),
        ({}, ["--factor", "nan"], 2, "numbers"),
        ({}, ["--gradients"], 2, "no place"),
    ],
)
def test_refusals(tmp_path, changes, options, status, message):
    model = write_json(tmp_path / "a.param", dense((3, 5, 2, 4)) | changes)
    result = run("pdnn", model, tmp_path / "a.nnet", *options)
    assert (result.status, message in result.stderr) == (status, True), result.stderr
    assert not (tmp_path / "a.nnet").exists()


def test_an_unknown_activation_is_never_replaced(tmp_path):
    model = write_pickle(tmp_path / "a.pkl", dense((2, 3, 2), "named", "softplus"))
    with pytest.raises(tf.InputError, match="softplus"):
        pdnn(model, tmp_path / "a.nnet")
    with pytest.raises(tf.InputError, match="softplus"):
        tf.to_module(model)
    assert isinstance(tf.to_module(model, activation="tanh")[1], torch.nn.Tanh)


def test_model_ios_pickle_under_its_own_name(tmp_path):
    source, expected = sample(WITH_OUTPUTS[-1]), tmp_path / "x.pkl"
    pdnn(source, expected)
    assert run("pdnn", expected, tmp_path / "nnet.out").status == 0
    assert run("pdnn", source, tmp_path / "asked.out", "--pickle").status == 0
    assert (
        (tmp_path / "nnet.out").read_bytes() == (tmp_path / "asked.out").read_bytes() == expected.read_bytes()
    )
    assert run("pdnn", expected, tmp_path / "text.out", "--to", "pdnn").status == 0
    assert (tmp_path / "text.out").read_bytes().startswith(b"{")
    assert run("pdnn", expected, tmp_path / "x.pt", "--pickle", "--to", "torch").status == 2
