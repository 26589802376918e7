"""What version 2 of the map language adds, and several maps in a row."""

import json

import numpy as np
import pytest

import tensorferry as tf
from support import ROOT, fingerprints, run
from support.paddle_files import random_arrays

EXAMPLE = ROOT / "examples/maps/stacked-experts.yaml"


@pytest.fixture
def write_map(tmp_path):
    """A map's file, from rules in flow style."""

    def write_map(*rules, top="", name="map.yaml"):
        (tmp_path / name).write_text(
            f"version: 2\n{top}\nrules:\n" + "".join(f"- {{{rule}}}\n" for rule in rules)
        )
        return tmp_path / name

    return write_map


def same(checkpoint, arrays):
    return fingerprints(checkpoint) == fingerprints(tf.Checkpoint(arrays))


def there_and_back(path, arrays, **options):
    rules = tf.Map.load(path)
    result = rules.apply(tf.Checkpoint(arrays), **options)
    assert same(rules.inverse().apply(result, **options), arrays)
    return result


def problem(path, shapes, **options):
    with pytest.raises(tf.InputError) as caught:
        tf.Map.load(path).apply(tf.Checkpoint(random_arrays(shapes)), **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("config", "heads", "groups", "head"),
    [
        ({"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 12}, 4, 2, 3),
        ({"num_attention_heads": 2, "num_key_value_heads": None, "head_dim": 5}, 2, 2, 5),
    ],
)
def test_one_map_serves_every_size(tmp_path, config, heads, groups, head):
    assert EXAMPLE.read_text() in (ROOT / "docs/maps.md").read_text()
    shapes = {"qkv": (11, (heads + 2 * groups) * head, 6), "experts": (11, 3, 2, 4), "other": (2,)}
    arrays = random_arrays(shapes | {f"norm_{n + 1}": (6,) for n in range(11)})
    expected = {"other": arrays["other"]}
    for n in range(11):
        blocks = arrays["qkv"][n].reshape(groups, -1, head, 6)
        parts = {"q": blocks[:, :-2], "k": blocks[:, -2], "v": blocks[:, -1]}
        expected |= {f"layers.{n}.{name}": part.reshape(-1, 6) for name, part in parts.items()}
        expected |= {f"layers.{n}.experts.{e}": arrays["experts"][n, e].T for e in range(3)}
        expected[f"layers.{n}.norm"] = arrays[f"norm_{n + 1}"]
    tf.save(arrays, tmp_path / "in.safetensors")
    (tmp_path / "config.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(config).encode())

    report = tf.convert(tmp_path / "in.safetensors", tmp_path / "out.pt", map=EXAMPLE)
    assert same(tf.open(tmp_path / "out.pt"), expected)
    assert not report.warnings
    back = tf.convert(tmp_path / "out.pt", tmp_path / "back.pt", map=EXAMPLE, reverse=True)
    assert same(tf.open(tmp_path / "back.pt"), arrays)
    sources = {entry.name: entry.sources for entry in back.tensors}
    assert sorted(sources["experts"]) == sorted(name for name in expected if ".experts." in name)


def test_set_comes_before_the_config(tmp_path, write_map):
    path = write_map("source: a, target: b, ops: [narrow: {length: text.rows - 1}]")
    tf.save(random_arrays({"a": (9,)}), tmp_path / "in.pt")
    command = ["convert", tmp_path / "in.pt", tmp_path / "out.pt", "--map", path, "--json", "--force"]
    assert "--set text.rows=NUMBER" in run(*command).stderr
    (tmp_path / "params.json").write_text('{"text": {"rows": 5}}')
    assert run(*command).json()["tensors"][0]["shape"] == [4]
    assert run(*command, "--set", "text.rows=3").json()["tensors"][0]["shape"] == [2]
    assert run("diff", *command[1:5], "--set", "text.rows=3").status == 0
    for wrong, message in [
        ("text.row=3", "did you mean"),
        ("text.rows=x", "NAME=NUMBER"),
        ("rows", "NAME=NUMBER"),
    ]:
        result = run(*command, "--set", wrong)
        assert (result.status, message in result.stderr) == (2, True)
    assert run(*command[:3], "--set", "a=1").status == 2


@pytest.mark.parametrize(
    ("size", "outcome"),
    [
        ("(a + 1) * 2 - 7 // 2 + a % 2", 6),
        ("-a + 4", 1),
        ("same", 4),
        ("a / 2", "3 is not a multiple of 2"),
        ("a // 0", "by zero"),
        ("a - 4", "is -1"),
        ("name", "must be a whole number"),
        ("loop", "'loop' is not in the model's config"),
        ("huge * huge", "too large"),
        ("a ** 2", "is not a size"),
        ("__import__('os').getpid()", "is not a size"),
        ("1.5", "is not a size"),
    ],
)
def test_arithmetic(write_map, size, outcome):
    top = "sizes: {same: [absent, 4], loop: loop + 1, huge: 4000000000}"
    path = write_map(f'source: x, target: y, ops: [narrow: "{size}"]', top=top)
    sizes = {"a": 3, "name": "silu"}
    if isinstance(outcome, str):
        assert outcome in problem(path, {"x": (9,)}, sizes=sizes)
    else:
        assert tf.Map.load(path).apply(tf.Checkpoint({"x": np.ones(9)}), sizes=sizes)["y"].shape == (outcome,)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stacking_sorts_by_number(write_map, axis):
    arrays = random_arrays({f"{v}{n}": (2, 3) for n in sorted(range(12), key=str) for v in "ab"})
    path = write_map(f"source: ['a{{n}}', 'b{{n}}'], target: [a, b], ops: [stack: {{over: n, axis: {axis}}}]")
    result = there_and_back(path, arrays)
    assert same(result, {v: np.stack([arrays[f"{v}{n}"] for n in range(12)], axis) for v in "ab"})
    assert result.origins["b"][0] == tuple(f"b{n}" for n in range(12))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"w0": (2,), "w2": (2,)}, "no tensor for {n} = 1"),
        ({"w0": (2,), "w1": (2,)}, "no tensor for {n} = 2"),
        ({"w0": (2,), "w1": (2,), "w2": (3,)}, "for {n} = 2 the tensor is float32 [3]"),
        ({f"w{n}": (2,) for n in range(4)}, "reaches 3, but the count is 3"),
        ({"w0": (2,), "w1": (2,), "w01": (2,), "w2": (2,)}, "unmatched: 'w01'"),
    ],
)
def test_a_stack_must_be_whole(write_map, shapes, message):
    assert message in problem(
        write_map("source: 'w{n}', target: w, ops: [stack: {over: n, count: 3}]"), shapes
    )


def test_unstacking_loses_nothing(write_map):
    path = write_map("source: [a, b], target: ['a{n}', 'b{n}'], ops: [unstack: n]")
    assert "has the length 0" in problem(path, {"a": (0, 2), "b": (0, 2)})
    assert "differ in the length" in problem(path, {"a": (2, 2), "b": (3, 2)})


def test_rotary_halves(write_map):
    arrays = random_arrays({"wq": (12, 5)})
    path = write_map("source: wq, target: q, ops: [deinterleave: {groups: heads}]")
    rows = [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]
    assert same(there_and_back(path, arrays, sizes={"heads": 2}), {"q": arrays["wq"][rows]})
    assert "4 groups of pairs" in problem(path, {"wq": (12, 5)}, sizes={"heads": 4})


def test_formulas_in_names(write_map):
    path = write_map(
        "source: 'f.{2*n}', target: 'block{n+first}.conv'",
        "source: 'f.{2*n+1}', target: 'block{n+first}.norm'",
    )
    result = there_and_back(path, random_arrays({f"f.{n}": (1,) for n in range(4)}), sizes={"first": 7})
    assert list(result) == ["block7.conv", "block7.norm", "block8.conv", "block8.norm"]
    assert "{n-1} would be -1" in problem(write_map("source: 'a{n}', target: 'b{n-1}'"), {"a0": (1,)})


def test_unmatched_names_are_kept_on_request(write_map):
    path = write_map("source: 'old.{x}', target: 'new.{x}'", top="unmatched: keep")
    assert list(there_and_back(path, random_arrays({"z": (1,), "old.a": (1,)}))) == ["z", "new.a"]
    assert "collision" in problem(path, {"old.a": (1,), "new.a": (1,)})
    assert "missing" in problem(path, {"z": (1,)})
    result = tf.Map.load(path).apply(tf.Checkpoint(random_arrays({"old.a": (1,), "new.b": (1,)})))
    assert "'new.b', but line 4 would in reverse" in result.warnings[0]


@pytest.mark.parametrize("division", ["parts: 2", "sizes: [2, 2]"])
def test_a_split_can_be_joined_again(write_map, division):
    arrays = random_arrays({"a": (4, 3)})
    result = there_and_back(
        write_map(f"source: a, target: b, ops: [split: {{{division}}}, concat: 1]"), arrays
    )
    assert same(result, {"b": np.concatenate(np.split(arrays["a"], 2), 1)})


def test_the_inverse_of_two_splits(write_map):
    path = write_map("source: a, target: [b, c], ops: [split: 0, concat: 1, split: 0]")
    there_and_back(path, random_arrays({"a": (4, 6)}))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("source: a, target: b, ops: [split: 0, concat: 1]", "must say `parts: N`"),
        ("source: a, target: b, ops: [flip: [0, 0]]", "no axis twice"),
        ("source: a, tie: b, reverse: {ops: [transpose]}", "only one of ops"),
        ("source: a, target: b, ops: [stack: n]", "'a' has no such placeholder"),
        ("source: 'a{n}', target: 'b{n}', ops: [stack: n]", "{n} is stacked"),
        ("source: 'a{n}', target: 'b{n}', ops: [unstack: n]", "already has"),
        ("source: a, target: b, ops: [unstack: n]", "'b' needs {n}"),
        ("source: 'a{n:any}', target: b, ops: [stack: n]", "must be int"),
        ("source: 'a{n}', target: 'b{n//2}'", "could not be reversed"),
        ("source: 'a{n}.{m}', target: 'b{n+m}'", "could not be reversed"),
    ],
)
def test_faulty_rules(write_map, rule, message):
    error = problem(write_map(rule), {})
    assert "map.yaml, line 4" in error
    assert message in error


def test_maps_chain_in_order(tmp_path, write_map):
    first = write_map("source: a, target: b, ops: [flip: 0]", name="1.yaml")
    second = write_map("source: b, target: c, ops: [transpose], when: {layer: linear}", name="2.yaml")
    arrays = random_arrays({"a": (2, 3)})
    source, target, back = (tmp_path / name for name in ("in.pt", "out.pt", "back.pt"))
    tf.save(arrays, source)
    maps = ["--map", first, "--map", second]
    (entry,) = run("convert", source, target, *maps, "--layer", "b=linear", "--json").json()["tensors"]
    assert (entry["sources"], entry["operations"]) == (["a"], "flip [0], transpose (its layer is linear)")
    assert same(tf.open(target), {"c": arrays["a"][::-1].T})
    assert run("diff", source, target, *maps, "--layer", "b=linear").status == 0
    assert run("convert", target, back, *maps, "--reverse").status == 0
    assert same(tf.open(back), arrays)
    assert (
        run("convert", source, second, *maps, "--layer", "b=linear", "--to", "torch", "--force").status != 0
    )


def test_a_batch_job_takes_several_maps_and_sizes(tmp_path, write_map):
    write_map("source: a, target: b", name="1.yaml")
    write_map("source: b, target: c, ops: [narrow: rows]", name="2.yaml")
    tf.save(random_arrays({"a": (4,)}), tmp_path / "in.pt")
    job = {"source": "in.pt", "target": "out.pt", "map": ["1.yaml", "2.yaml"], "set": {"rows": 3}}
    (tmp_path / "jobs.jsonl").write_text(json.dumps(job))
    assert run("batch", tmp_path / "jobs.jsonl").status == 0
    assert tf.open(tmp_path / "out.pt")["c"].shape == (3,)
