"""`match`: drafts by value and by shape."""

import json
import random

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorferry as tf
from support import case, fingerprints, run, sample
from support.torch7 import Layers, dump


def noise(seed):
    generator = np.random.default_rng(seed)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def drafted(folder, a, b, suffix=".pt"):
    tf.save(a, folder / f"a{suffix}", force=True)
    tf.save(b, folder / f"b{suffix}", force=True)
    return tf.match(folder / f"a{suffix}", folder / f"b{suffix}", folder / "map.yaml", force=True)


def mapped(folder, tensors, *, reverse=False):
    rules = tf.Map.load(folder / "map.yaml")
    return fingerprints((rules.inverse() if reverse else rules).apply(tf.Checkpoint(tensors)))


def transformer(seed, layers):
    """One model in two layouts, with every kind of difference between them."""
    draw, a, b = noise(seed), {}, {}
    a["emb"] = b["embed.weight"] = b["head.weight"] = draw(11, 4)
    a["stem/kernel"] = draw(3, 3, 2, 2)
    b["stem.weight"] = a["stem/kernel"].transpose(3, 2, 0, 1)[:, :, ::-1, ::-1]
    for n in range(layers):
        old, new = f"block_{n + 1}/", f"layers.{n}."
        a[old + "qkv/kernel"], a[old + "qkv/bias"] = draw(4, 8), np.zeros(8, "f4")
        for name, part in zip("qkv", np.split(a[old + "qkv/kernel"], [4, 6], axis=1), strict=True):
            b[new + name + ".weight"], b[new + name + ".bias"] = part.T, np.zeros(part.shape[1], "f4")
        a[old + "gate/kernel"], a[old + "up/kernel"] = draw(4, 6), draw(4, 6)
        b[new + "gate_up.weight"] = np.concatenate([a[old + "gate/kernel"].T, a[old + "up/kernel"].T])
        a[old + "out/kernel"] = draw(2, 2, 4)
        b[new + "out.weight"] = a[old + "out/kernel"].reshape(4, 4).T.astype("f2")
        a[old + "experts"] = draw(3, 4, 5)
        b |= {f"{new}experts.{e}.weight": a[old + "experts"][e].T for e in range(3)}
        a[old + "norm/gamma"] = b[new + "norm.weight"] = draw(4)
        a[old + "norm/beta"], b[new + "norm.bias"] = np.zeros(4, "f4"), np.zeros(4, "f4")
    return a, b


def test_a_draft_by_value_serves_other_weights_and_depths(tmp_path):
    a, b = transformer(0, layers=3)
    report = drafted(tmp_path, {**a, "step": np.array(7)}, {**b, "ids": np.arange(5)})
    assert (report.method, report.proved, report.left_in_a, report.left_in_b) == (
        "values",
        True,
        ["step"],
        ["ids"],
    )
    assert 'target: "layers.{n-1}.norm.{field:weight|bias}"' in report.map
    assert "ops: [unstack: e, transpose]" in report.map
    a, b = transformer(1, layers=12)
    assert mapped(tmp_path, a) == fingerprints(tf.Checkpoint(b))
    exact = {name: found for name, found in mapped(tmp_path, b, reverse=True).items() if "out/" not in name}
    assert exact == fingerprints(tf.Checkpoint({name: t for name, t in a.items() if "out/" not in name}))


def test_the_same_pair_the_other_way_round(tmp_path):
    a, b = transformer(0, layers=2)
    report = drafted(tmp_path, b, a)
    assert (report.proved, report.left_in_a, report.left_in_b) == (True, [], [])


@pytest.mark.parametrize("seed", range(20))
def test_random_names_and_layouts_are_proved(seed, tmp_path):
    rng, draw, a, b = random.Random(seed), noise(seed), {}, {}
    for index in range(25):
        tensor = draw(*rng.choices([1, 2, 3, 3], k=rng.randrange(4)), 5)
        stem = rng.choice(["x{}.{}", "{}.{}.weight", "{{odd}}: #{}|{}", "é\n{}_0{}", '"{}\\{}.bias'])
        a[stem.format(index // 5, index % 5)] = tensor
        if rng.random() < 0.3:
            tensor = np.flip(tensor.transpose(rng.sample(range(tensor.ndim), tensor.ndim)), 0)
        b[rng.choice(["y{}.{}.w", "y{1}.{0}.b"]).format(index // 5 + 2, index % 5)] = tensor
    assert drafted(tmp_path, a, b, ".safetensors").proved
    assert mapped(tmp_path, a) == fingerprints(tf.Checkpoint(b))
    assert mapped(tmp_path, b, reverse=True) == fingerprints(tf.Checkpoint(a))


def test_a_tensor_whose_values_changed_is_a_question(tmp_path):
    a, b = transformer(0, layers=2)
    b["stem.weight"] = b["stem.weight"] * 2
    report = drafted(tmp_path, a, b)
    assert (report.proved, list(report.questions), report.left_in_b) == (
        False,
        ["stem/kernel"],
        ["stem.weight"],
    )
    with pytest.raises(tf.InputError, match=r"undecided: 'stem/kernel'.*'stem.weight'"):
        mapped(tmp_path, a)


def test_equal_values_are_paired_by_name_and_that_is_said(tmp_path):
    weight = noise(0)(3, 5)
    a = {"w": weight, **{f"{name}_ln{n}/gamma": np.ones(3, "f4") for name in ("ffn", "attn") for n in (0, 1)}}
    b = {
        "v": weight,
        **{f"{n}.{name}.norm.weight": np.ones(3, "f4") for n in (1, 0) for name in ("attention", "mlp")},
    }
    report = drafted(tmp_path, a, b)
    assert {"sources": ["attn_ln1/gamma"], "targets": ["1.attention.norm.weight"]}.items() <= next(
        pair for pair in report.pairs if pair["sources"] == ["attn_ln1/gamma"]
    ).items()
    assert "paired by their names" in report.warnings[0]


def fresh(checkpoint):
    draw = noise(5)
    return {n: draw(*t.shape) if t.ndim > 1 else np.zeros(t.shape, t.dtype) for n, t in checkpoint.items()}


@pytest.mark.parametrize(("depth", "sort"), [(18, False), (18, True), (50, False)])
def test_a_torch7_resnet_gets_torchvisions_names_from_shapes_alone(depth, sort, tmp_path):
    source = dump(tmp_path / "net.t7", Layers().resnet("resnet", depth, shortcut="cb"))
    tf.recipes.torchvision(source, tmp_path / "right.pt")
    template = fresh(tf.open(tmp_path / "right.pt"))
    tf.save(dict(sorted(template.items())) if sort else template, tmp_path / "fresh.pt")
    report = tf.match(source, tmp_path / "fresh.pt", tmp_path / "map.yaml")
    assert (report.method, report.questions, report.map.count("- source") < 16) == ("shapes", {}, True)
    assert tf.diff(source, tmp_path / "right.pt", map=tmp_path / "map.yaml")["equal"]


def test_shapes_ask_about_square_matrices_and_never_trust_a_sorted_order(tmp_path):
    draw = noise(0)
    a = {f"{name}/kernel": draw(4, 6) for name in ("key", "query", "value")}
    a |= {"mix/kernel": draw(4, 4), "north/kernel": draw(3, 5), "south/kernel": draw(3, 5)}
    b = {f"{name}_proj.weight": draw(6, 4) for name in "vqk"}
    b |= {"mixer.weight": draw(4, 4), "up.weight": draw(5, 3), "down.weight": draw(5, 3)}
    report = drafted(tmp_path, dict(sorted(a.items())), b)
    assert {pair["sources"][0][0]: pair["targets"][0][0] for pair in report.pairs} == {
        "k": "k",
        "q": "q",
        "v": "v",
    }
    assert "is it transposed" in report.questions["mix/kernel"]
    assert "'up.weight', 'down.weight'" in report.questions["north/kernel"]


def pairs_of(report):
    return {pair["sources"][0]: pair["targets"][0] for pair in report.pairs}


def test_shapes_pass_over_an_optimizers_state_and_keep_the_templates_ties(tmp_path):
    draw = noise(0)
    table = draw(9, 4)
    a = {f"emb{slot}": draw(9, 4) for slot in ("", "/adam_m", "/adam_v")} | {"optimizer.vars.0": draw(9, 4)}
    report = drafted(tmp_path, a, {"embed.weight": table, "head.weight": table})
    assert (report.questions, report.left_in_a, report.left_in_b) == ({}, list(a)[1:], [])
    wanted = dict.fromkeys(("embed.weight", "head.weight"), a["emb"])
    assert mapped(tmp_path, a | {"other/adam_m": draw(2)}) == fingerprints(tf.Checkpoint(wanted))


@pytest.mark.parametrize(
    "names",
    [
        [f"layers.{name}" for name in ("c.vars.0", *(f"n.vars.{n}" for n in range(4)), "d.vars.0")],
        [
            "params.c.kernel",
            "params.n.scale",
            "params.n.bias",
            "batch_stats.n.mean",
            "batch_stats.n.var",
            "d",
        ],
    ],
    ids=["keras 3", "flax"],
)
def test_shapes_know_a_batch_norm_and_a_depthwise_kernel(names, tmp_path):
    draw, nn = noise(0), torch.nn
    first, *norm, last = draw(3, 3, 2, 4), *draw(4, 4), draw(3, 3, 4, 1)
    a = dict(zip(names, [first, *norm, last], strict=True))
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, groups=4, bias=False)
    report = drafted(tmp_path, a, nn.Sequential(*layers))
    wanted = [first.transpose(3, 2, 0, 1), *norm, last.transpose(2, 3, 0, 1)]
    targets = [name for name in tf.open(tmp_path / "b.pt") if name not in report.left_in_b]
    assert mapped(tmp_path, a) == fingerprints(tf.Checkpoint(dict(zip(targets, wanted, strict=True))))


def test_a_layer_without_a_number_is_the_first_of_its_series(tmp_path):
    draw = noise(0)
    a = {f"{layer}.{v}": draw(4) for layer in ("norm", "norm_1", "norm_2") for v in ("gamma", "beta")}
    b = {f"{layer}.{v}": draw(4) for layer in ("0.norm", "1.norm", "last.norm") for v in ("weight", "bias")}
    assert pairs_of(drafted(tmp_path, a, b)) == dict(zip(a, b, strict=True))


def test_shapes_do_not_trust_the_order_of_safetensors_with_several_dtypes(tmp_path):
    draw = noise(0)
    tf.save({"south.kernel": draw(3, 5), "north.kernel": draw(3, 5)}, tmp_path / "a.pt")
    b = {"up.weight": draw(5, 3), "down.weight": draw(5, 3), "x.num_batches_tracked": np.array(0)}
    safetensors.numpy.save_file(b, tmp_path / "b.safetensors")
    report = tf.match(tmp_path / "a.pt", tmp_path / "b.safetensors", tmp_path / "map.yaml")
    assert (report.pairs, len(report.questions)) == ([], 2)


def test_shapes_ask_about_the_gates_of_a_recurrent_layer(tmp_path):
    report = drafted(tmp_path, {"gru/kernel": noise(0)(5, 6)}, {"weight_ih_l0": noise(1)(6, 5)})
    assert "gates" in report.questions["gru/kernel"]


def test_like_takes_batch_counters_from_the_template(tmp_path):
    draw = noise(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Conv2d(4, 4, 3))
    a = {"conv/kernel": draw(3, 3, 2, 4), "conv/bias": draw(4)}
    a |= {f"bn/{field}": draw(4) for field in ("moving_variance", "gamma", "moving_mean", "beta")}
    a |= {"last/kernel": draw(3, 3, 4, 4), "last/bias": draw(4)}
    assert drafted(tmp_path, a, module).left_in_b == ["1.num_batches_tracked"]
    report = tf.convert(
        tmp_path / "a.pt", tmp_path / "out.pt", map=tmp_path / "map.yaml", like=tmp_path / "b.pt"
    )
    assert "come from the template: '1.num_batches_tracked'" in report.warnings[0]
    module.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert np.array_equal(module[1].running_var, a["bn/moving_variance"])
    assert np.array_equal(module[2].weight.detach(), a["last/kernel"].transpose(3, 2, 0, 1))


def test_the_command_and_a_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = drafted(tmp_path, *transformer(0, layers=1)).map
    assert run("match", "a.pt", "b.pt", "-o", "map.yaml").status == 4
    assert run("match", "a.pt", "b.pt", "-o", "b.pt", "--force").status == 2
    assert run("match", "a.pt", "b.pt", "-o", "new.yaml", "--dry-run", "--json").json()["map"] == text
    (tmp_path / "jobs.jsonl").write_text(
        json.dumps({"command": "match", "a": "a.pt", "b": "b.pt", "target": "new.yaml"})
    )
    assert (run("batch", "jobs.jsonl").status, (tmp_path / "new.yaml").read_text()) == (0, text)
    tf.save({"x": np.ones(77)}, "other.pt")
    assert run("match", "a.pt", "other.pt", "-o", "none.yaml").status == 3


@pytest.mark.parametrize(
    "name", ["fluid_v1_12layer", "dygraph_2020", "nlp_ernie3_pretraining", "fluid_v2_classifier"]
)
def test_an_ernie_sample_and_its_hugging_face_form(name, tmp_path):
    tf.recipes.ernie(sample(f"ernie/{name}"), tmp_path / "hf")
    report = tf.match(sample(f"ernie/{name}"), tmp_path / "hf", tmp_path / "map.yaml")
    assert (report.proved, report.left_in_b) == (True, [])
    assert tf.diff(sample(f"ernie/{name}"), tmp_path / "hf", map=tmp_path / "map.yaml")["equal"]


def test_googles_bert_and_its_hugging_face_form(tmp_path):
    tf.hf(case("tensorflow/bert_tiny"), tmp_path / "hf")
    report = tf.match(case("tensorflow/bert_tiny"), tmp_path / "hf", tmp_path / "map.yaml")
    assert (report.proved, report.left_in_b) == (True, [])
    assert tf.diff(case("tensorflow/bert_tiny"), tmp_path / "hf", map=tmp_path / "map.yaml")["equal"]
