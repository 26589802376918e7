"""The maps keras-torch and flax-torch, and what they need of the language. The slow tests run real models."""

import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints

RNG = np.random.default_rng(0)
KERAS, FLAX = tf.Map.load("keras-torch"), tf.Map.load("flax-torch")


def values(*shape):
    return RNG.normal(size=shape).astype("f4")


def assert_maps(rules, source, wanted, layers=None):
    """Forwards, and back again by what the result remembers."""
    mapped = rules.apply(tf.Checkpoint(source), layers=layers)
    assert fingerprints(mapped) == fingerprints(tf.Checkpoint(wanted))
    assert fingerprints(rules.inverse().apply(mapped)) == fingerprints(tf.Checkpoint(source))


@pytest.mark.parametrize(
    "names",
    [
        ("l.kernel:0", "l.bias:0"),
        ("l.kernel", "l.bias"),
        ("l.vars.0", "l.vars.1"),
        ("l_W", "l_b"),
        ("l_W_1:0", "l_b_1:0"),
    ],
    ids=str,
)
def test_each_spelling_of_a_dense_layer_and_a_convolution(names):
    dense, conv, bias = values(4, 4), values(2, 3, 5, 4), values(4)
    assert_maps(KERAS, dict(zip(names, (dense, bias), strict=True)), {"l.weight": dense.T, "l.bias": bias})
    wanted = {"l.weight": conv.transpose(3, 2, 0, 1), "l.bias": bias}
    assert_maps(KERAS, dict(zip(names, (conv, bias), strict=True)), wanted, {"*": "conv"})


def test_keras_normalisations_and_depthwise_kernels():
    a, b, c, d, kernel = *values(4, 3), values(2, 3, 4, 2)
    source = {"bn.gamma:0": a, "bn.beta:0": b, "bn.moving_mean:0": c, "bn.moving_variance:0": d}
    wanted = {"bn.weight": a, "bn.bias": b, "bn.running_mean": c, "bn.running_var": d}
    depthwise = kernel.transpose(2, 3, 0, 1).reshape(8, 1, 2, 3)
    assert_maps(KERAS, source | {"d.depthwise_kernel:0": kernel}, wanted | {"d.weight": depthwise})
    assert_maps(KERAS, {"bn": {"vars": [a, b, c, d]}}, wanted, {"*": "batch_norm"})
    del wanted["bn.weight"]
    assert_maps(KERAS, {"bn": {"vars": [b, c, d]}}, wanted, {"*": "batch_norm_without_scale"})


def test_keras_recurrent_layers():
    kernel, bias = values(5, 8), np.array([-0.0, *values(7)], "f4")
    source = {"r.backward_lstm_1.lstm_cell_3.kernel:0": kernel, "r.backward_lstm_1.lstm_cell_3.bias:0": bias}
    wanted = {
        "r.weight_ih_l0_reverse": kernel.T,
        "r.bias_ih_l0_reverse": bias,
        "r.bias_hh_l0_reverse": np.zeros_like(bias),
    }
    assert_maps(KERAS, source, wanted, {"*": "lstm"})

    recurrent, biases, order = values(2, 6), values(2, 6), [2, 3, 0, 1, 4, 5]
    wanted = {
        "r.weight_hh_l0": recurrent.T[order],
        "r.bias_ih_l0": biases[0, order],
        "r.bias_hh_l0": biases[1, order],
    }
    assert_maps(KERAS, {"r.cell.vars.1": recurrent, "r.cell.vars.2": biases}, wanted, {"*": "gru"})


@pytest.mark.parametrize(
    ("rules", "out"), [(KERAS, "attention_output"), (FLAX, "out")], ids=["keras", "flax"]
)
def test_attention_remembers_its_heads(rules, out):
    kernels, biases, last = (
        values(3, 6, 2, 3),
        values(3, 2, 3),
        {"kernel": values(2, 3, 6), "bias": values(6)},
    )
    source = {
        n: {"kernel": k, "bias": b}
        for n, k, b in zip(("query", "key", "value"), kernels, biases, strict=True)
    }
    wanted = {
        "in_proj_weight": np.concatenate([kernel.reshape(6, 6).T for kernel in kernels]),
        "in_proj_bias": biases.ravel(),
        "out_proj": {"weight": last["kernel"].reshape(6, 6).T, "bias": last["bias"]},
    }
    assert_maps(rules, {"a": source | {out: last}}, {"a": wanted})
    with pytest.raises(tf.InputError, match="--set heads=NUMBER"):
        rules.inverse().apply(tf.Checkpoint({"a": wanted}))
    back = rules.inverse().apply(tf.Checkpoint({"a": wanted}), sizes={"heads": 2})
    assert set(fingerprints(back).values()) == set(fingerprints(tf.Checkpoint(source | {out: last})).values())


def test_flax_collections_and_convolutions():
    kernel, vector, table = values(2, 3, 4, 5), values(5), values(7, 3)
    parameters = {"Conv_0.kernel": kernel, "up.kernel": kernel, "bn.scale": vector, "e.embedding": table}
    wanted = {
        "Conv_0.weight": kernel.transpose(3, 2, 0, 1),
        "up.weight": kernel[::-1, ::-1].transpose(2, 3, 0, 1),
        "bn.weight": vector,
        "bn.running_var": vector,
        "e.weight": table,
    }
    source = {"params": parameters, "batch_stats": {"bn.var": vector}}
    assert_maps(FLAX, source, wanted, {"*up.kernel": "transposed_conv"})


@pytest.mark.parametrize(
    ("rules", "source"),
    [
        (KERAS, {"l.vars.0": values(3, 4)}),
        (KERAS, {"l.kernel:0": values(3, 4, 5)}),
        (KERAS, {"l.kernel:0": values(3, 4), "l.recurrent_kernel:0": values(1, 4), "l.bias:0": values(4)}),
        (KERAS, {"l_W": values(3, 3, 3, 3)}),
        (KERAS.inverse(), {"l.weight": values(3, 4)}),
        (FLAX, {"l.kernel": values(3, 3, 4, 4)}),
        (FLAX.inverse(), {"l.weight": values(3, 4)}),
    ],
)
def test_what_cannot_be_told_is_asked(rules, source):
    with pytest.raises(tf.InputError, match=r"undecided: .*--layer"):
        rules.apply(tf.Checkpoint(source))
    kept = rules.apply(tf.Checkpoint(source), layers={"*": "other"})
    assert fingerprints(kept) == fingerprints(tf.Checkpoint(source))


def test_pytorchs_own_weights_go_back_under_the_plainest_names():
    weight, (first, second) = values(4, 3), values(2, 4)
    source = {"fc.weight": weight, "fc.bias": first, "bn.weight": first, "bn.bias": second}
    source |= {"bn.num_batches_tracked": np.array(1), "r.bias_ih_l0": first, "r.bias_hh_l0": second}
    wanted = {"fc.kernel": weight.T, "fc.bias": first, "bn.gamma": first, "bn.beta": second}
    back = KERAS.inverse().apply(tf.Checkpoint(source), layers={"r.*": "lstm"})
    assert fingerprints(back) == fingerprints(tf.Checkpoint(wanted | {"r.forward.bias": first + second}))


def test_what_is_remembered_survives_a_file_and_another_map(tmp_path):
    source = {"d.d.depthwise_kernel:0": values(2, 3, 4, 2)}
    tf.save(source, tmp_path / "in.npz")
    (tmp_path / "short.yaml").write_text('{version: 2, rules: [{source: "{l}.{l}.{v}", target: "{l}.{v}"}]}')
    maps = ["keras-torch", tmp_path / "short.yaml"]
    tf.convert(tmp_path / "in.npz", tmp_path / "out.safetensors", map=maps)
    tf.convert(tmp_path / "out.safetensors", tmp_path / "back.pt", map=maps, reverse=True)
    assert list(tf.open(tmp_path / "out.safetensors")) == ["d.weight"]
    assert fingerprints(tf.open(tmp_path / "back.pt")) == fingerprints(tf.Checkpoint(source))


@pytest.mark.parametrize(
    "operation",
    [
        *("permute: [0, ...]", "permute: [-1, ..., 0]", "flatten: 0", "flatten: {first: 1, second: 2}"),
        *("reorder: [0, 2]", "reorder: []", "squeeze: -1", "sum", "with_zeros: 1"),
    ],
)
def test_a_wrong_argument_gets_advice(operation, tmp_path):
    (tmp_path / "map.yaml").write_text(
        f"{{version: 2, rules: [{{source: a, target: b, ops: [{operation}]}}]}}"
    )
    with pytest.raises(tf.InputError, match=f"write {operation.partition(':')[0]} as"):
        tf.Map.load(tmp_path / "map.yaml")
