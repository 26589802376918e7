"""The map language."""

import re

import numpy as np
import pytest

import tensorferry as tf
from support import ROOT, fingerprints, run
from support.paddle_files import random_arrays

EXAMPLE = ROOT / "examples/maps/gpt2-split-attention.yaml"
CUBE = random_arrays({"x": (2, 3, 4)})["x"]


@pytest.fixture
def load(tmp_path):
    """A map from rules in flow style. The first is on line 3."""

    def load(*rules):
        (tmp_path / "map.yaml").write_text(
            "version: 1\nrules:\n" + "".join(f"- {{{rule}}}\n" for rule in rules)
        )
        return tf.Map.load(tmp_path / "map.yaml")

    return load


def checkpoint(**shapes):
    return tf.Checkpoint(random_arrays(shapes))


def error_of(function, *arguments):
    with pytest.raises(tf.InputError) as caught:
        function(*arguments)
    return str(caught.value)


def test_the_worked_example(tmp_path):
    page = (ROOT / "docs/maps.md").read_text()
    assert EXAMPLE.read_text() in page
    layer = {"attn.c_attn.weight": (4, 12), "attn.c_attn.bias": (12,), "attn.bias": (3, 3)}
    layer |= {"ln_1.weight": (4,), "ln_2.weight": (4,)}
    arrays = random_arrays(
        {"wte.weight": (10, 4), **{f"h.{n}.{k}": s for n in (0, 1) for k, s in layer.items()}}
    )
    source, target, back = (tmp_path / name for name in ("in.pt", "out.safetensors", "back.pt"))
    tf.save(arrays, source)

    plan = run("convert", source, target, "--map", EXAMPLE, "--dry-run").stdout
    rows = re.findall(r"^\| `(\S+)` \| `(\S+)` \| `(\[.*\])` \|(.*)\|$", page, re.MULTILINE)
    assert len(rows) == 5
    for old, new, shape, operations in rows:
        assert f"{old} -> {new} float32 {shape} {operations.strip()}".strip() in " ".join(plan.split())
    assert not target.exists()

    assert list(tf.convert(source, target, map=EXAMPLE).dropped) == ["h.0.attn.bias", "h.1.attn.bias"]
    keys = arrays["h.1.attn.c_attn.weight"][:, 4:8].T
    assert np.array_equal(tf.open(target)["blocks.1.k.weight"].numpy(), keys)
    tf.convert(target, back, map=EXAMPLE, reverse=True)
    kept = {name: array for name, array in arrays.items() if not name.endswith(".attn.bias")}
    assert fingerprints(tf.open(back)) == fingerprints(tf.Checkpoint(kept))


@pytest.mark.parametrize(
    ("operations", "expected", "reversible"),
    [
        ("transpose", CUBE.swapaxes(1, 2), True),
        ("transpose: [0, 2]", CUBE.swapaxes(0, 2), True),
        ("permute: [-1, 0, 1], flip: [0, 2]", CUBE.transpose(2, 0, 1)[::-1, :, ::-1], True),
        ("transpose, reshape: {from: [2, -1, 3], to: [-1, 6]}", CUBE.swapaxes(1, 2).reshape(4, 6), True),
        ("scale: -0.25", CUBE / -4, True),
        ("scale: 3", CUBE * 3, False),
        ("reshape: [-1]", CUBE.ravel(), False),
        ("cast: half", CUBE.astype("float16"), False),
        ("grow: {rows: 3, fill: 1}", np.concatenate([CUBE, np.ones((1, 3, 4), "float32")]), False),
        ("grow: 2", CUBE, False),
        ("narrow: {axis: 2, start: 1, length: 2}", CUBE[..., 1:3], False),
    ],
)
def test_operations(load, operations, expected, reversible):
    rules = load(f"source: a, target: b, ops: [{operations}]")
    result = rules.apply(tf.Checkpoint({"a": CUBE}))
    assert fingerprints(result) == fingerprints(tf.Checkpoint({"b": expected}))
    if reversible:
        assert fingerprints(rules.inverse().apply(result)) == fingerprints(tf.Checkpoint({"a": CUBE}))
    else:
        assert re.search("line 3: .* has no exact inverse", error_of(rules.inverse))


def test_an_inverse_can_be_given_or_skipped(load):
    forgetful = "source: '{task}_out', target: out"
    assert "does not say what {task} is" in error_of(load(forgetful).inverse)
    rules = load(
        "source: a, target: b, ops: [grow: 5], reverse: {ops: [narrow: 2]}",
        forgetful + ", reverse: skip",
        "source: c, drop: unused",
    )
    back = rules.inverse().apply(checkpoint(b=(5, 1)))
    assert back["a"].shape == (2, 1)
    assert "cannot be restored" in back.warnings[0]


def test_unequal_parts_need_their_sizes(load):
    parts = checkpoint(q=(2, 4), k=(2, 2))
    assert "sizes: [4, 2]" in error_of(load("source: [q, k], target: qk, ops: [concat: 1]").apply, parts)
    rules = load("source: [q, k], target: qk, ops: [concat: {axis: 1, sizes: [4, 2]}]")
    assert rules.apply(parts).origins["qk"][0] == ("q", "k")
    assert fingerprints(rules.inverse().apply(rules.apply(parts))) == fingerprints(parts)
    assert "does not divide" in error_of(rules.inverse().apply, checkpoint(qk=(2, 7)))


@pytest.mark.parametrize(
    ("pattern", "fits", "misses"),
    [
        ("a.{x}", "a.b", "a.b.c"),
        ("a{x:int}", "a12", "a1b"),
        ("a{x:any}", "a.b\nc", "ba"),
        ("{x:prefix}w", "a.b.w", "a.bw"),
        ("{x}.{x}", "a.a", "a.b"),
        ("{{{x}}}+", "{a}+", "{a}}"),
    ],
)
def test_placeholders(load, pattern, fits, misses):
    rules = load(f"source: '{pattern}', drop: yes please", "source: '{rest:any}', target: '{rest}'")
    assert list(rules.apply(checkpoint(**{fits: (1,), misses: (1,)}))) == [misses]


def test_every_problem_is_reported_at_once(load, tmp_path):
    load(
        "source: 'layer.{n}.weight', target: 'w{n}'",
        "source: 'layer.{n}.bias', target: 'b{n}'",
        "source: extra, target: w0",
        "source: vector, target: v, ops: [transpose]",
        "source: head, target: head",
    )
    names = ["layer.0.weight", "layer.0.bias", "layer.1.weight", "layer.1.bais", "extra", "vector"]
    tf.save(random_arrays(dict.fromkeys(names, (1,))), tmp_path / "in.pt")
    result = run("convert", tmp_path / "in.pt", tmp_path / "out.pt", "--map", tmp_path / "map.yaml")
    assert result.status == 3
    for problem in (
        "missing: 'layer.1.bias', which line 4 requires (did you mean 'layer.1.bais'?)",
        "unmatched: 'layer.1.bais' (did you mean 'layer.1.bias'?)",
        "collision: 'layer.0.weight' and 'extra' both become 'w0'",
        "line 6 fails on 'vector' [1]",
        "missing: 'head'",
    ):
        assert problem in result.stderr
    assert not (tmp_path / "out.pt").exists()


def test_a_tie_is_checked_and_made_again(load):
    rules = load("source: copy, tie: original", "source: original, target: w, ops: [transpose]")
    assert "they differ" in error_of(rules.apply, checkpoint(original=(2, 2), copy=(2, 2)))
    equal = tf.Checkpoint({"original": CUBE, "copy": CUBE.copy()})
    assert list(rules.apply(equal).dropped) == ["copy"]
    assert fingerprints(rules.inverse().apply(rules.apply(equal))) == fingerprints(equal)


def test_the_report_reaches_back_through_earlier_options(load, tmp_path):
    tf.save({"model": {"a": CUBE, "b": CUBE + 1, "step": 3}}, tmp_path / "in.pt")
    rules = load("source: a, target: c, ops: [flip: 0]", "source: b, drop: unused")
    report = tf.convert(tmp_path / "in.pt", tmp_path / "out.pt", select="model", map=rules, dtype="half")
    assert (report.tensors[0].sources, report.tensors[0].operations) == (
        ("model.a",),
        "flip [0], cast to float16",
    )
    assert report.dropped == {"model.b": "unused"}
    assert "'step'" in report.warnings[0]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("source: a, traget: b", "did you mean 'target'"),
        ("source: a", "needs a source and a target"),
        ("source: {n}, target: b", "in quotes"),
        ("source: 'a{', target: b", "stray brace"),
        ("source: '{n:float}', target: b", "unknown type"),
        ("source: a, target: '{n}'", "does not say what {n} is"),
        ("source: '{v:a|b}', target: '{v:a|b|c}'", "differ in length"),
        ("source: a, target: b, ops: [transpos]", "did you mean 'transpose'"),
        ("source: a, target: b, ops: [permute: [0, 0]]", "every axis once"),
        ("source: a, target: b, ops: [scale: .inf]", "write scale as"),
        ("source: a, target: b, ops: [flip]", "write flip as"),
        ("source: a, target: b, ops: [cast: real]", "unknown dtype"),
        ("source: [a, b], target: c", "concat joins"),
        ("source: a, target: b, drop: why", "one source or one target"),
        ("source: a, target: b, when: {rank: two}", "whole number"),
        ("source: a, target: b, reverse: 3", "skip"),
        ("source: a, target: !!python/name:os.getcwd ''", "invalid YAML"),
    ],
)
def test_errors_name_the_file_and_line(load, rule, message):
    error = error_of(load, "source: x, target: y", rule)
    assert "map.yaml, line 4" in error
    assert message in error


@pytest.mark.parametrize(
    "text", ["", "- a", "rules: []", "version: 3\nrules: [{source: a, target: b}]", "version: 1\nrules: [a]"]
)
def test_what_is_not_a_map(tmp_path, text):
    (tmp_path / "map.yaml").write_text(text)
    assert re.search(r"map.yaml, (line|rule) 1", error_of(tf.Map.load, tmp_path / "map.yaml"))


def test_a_map_saved_on_windows(tmp_path):
    (tmp_path / "map.yaml").write_bytes(b"\xef\xbb\xbfversion: 1\r\n\r\nrules:\r\n- source: a\r\n  target: b")
    assert list(tf.Map.load(tmp_path / "map.yaml").apply(checkpoint(a=(1,)))) == ["b"]


@pytest.mark.parametrize("name", tf.Map.built_in())
def test_a_built_in_map_can_be_copied(name):
    assert tf.Map.load(tf.Map.load(name).location).layer_kinds == tf.Map.load(name).layer_kinds
    assert "did you mean" in error_of(tf.Map.load, name + "x")


def test_a_tensor_is_no_copy_of_itself(load):
    rules = load("source: '{layer}.w', tie: first.w", "source: first.w, target: w")
    result = rules.apply(tf.Checkpoint({"first.w": CUBE, "second.w": CUBE}))
    assert (list(result), list(result.dropped)) == (["w"], ["second.w"])
