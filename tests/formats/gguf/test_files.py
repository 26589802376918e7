import json
import random
import struct

import numpy as np
import pytest

import tensorferry as tf
from support import case, case_names, damaged, fingerprints, gguf, run


def refusal(source, *options):
    result = run("convert", source, source.with_name("out.pt"), *options)
    assert (result.status, source.with_name("out.pt").exists()) == (3, False)
    return result.stderr


@pytest.mark.parametrize("name", case_names("gguf/*.expected.json", ".expected.json"))
def test_a_case_gives_ggmls_values(name, tmp_path):
    expected = json.loads(case(name + ".expected.json").read_text())
    stored = {entry["name"]: entry["dtype"] for entry in tf.inspect(case(name))["tensors"]}
    plain = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
    assert stored == {key: plain.get(kind, kind) for key, kind in expected["ggml_types"].items()}
    refused = [key for key, kind in stored.items() if kind == "IQ3_S"]
    tf.convert(case(name), tmp_path / "out.safetensors", dtype="float32", exclude=refused, verify=True)
    known = [entry for entry in expected["tensors"] if entry["name"] not in refused]
    assert fingerprints(tf.open(tmp_path / "out.safetensors")) == fingerprints(known)


@pytest.mark.parametrize("kind", gguf.DECODED)
def test_random_blocks_of_each_type(kind, tmp_path):
    blocks = gguf.Blocks(kind, (3, 7, 512))
    source, values = gguf.write(tmp_path / "in.gguf", {"w": blocks}), blocks.values()
    stored = tf.open(source)["w"]
    assert (stored.dtype, stored.nbytes, stored.numpy().tobytes()) == (
        kind,
        blocks.data.size,
        values.tobytes(),
    )
    assert stored.dense().reshape(-1)[37:3001].tobytes() == values.ravel()[37:3001].tobytes()
    tf.convert(source, tmp_path / "out.npz", dtype="float16", allow_overflow=True)
    assert np.load(tmp_path / "out.npz")["w"].tobytes() == values.astype("f2").tobytes()


def test_plain_types_and_metadata(tmp_path):
    tensors = {
        dtype: np.arange(6, dtype=dtype).reshape(2, 3) for dtype in ("i1", "i2", "i4", "i8", "f2", "f8")
    }
    metadata = {
        "general.alignment": 8,
        "name": "ü",
        "flag": True,
        "nested": [[0.5], []],
        "tokens": ["a"] * 300,
    }
    tf.convert(gguf.write(tmp_path / "model.bin", tensors, metadata, version=2), tmp_path / "out.safetensors")
    found = tf.open(tmp_path / "out.safetensors")
    assert fingerprints(found) == fingerprints(tf.Checkpoint(tensors))
    texts = {"name": "ü", "flag": "true", "nested": "[[0.5], []]", "tokens": "(300 values)"}
    assert found.metadata.items() >= texts.items()


def test_a_codebook_type_is_listed_and_refused_by_name(tmp_path):
    source = gguf.write(tmp_path / "in.gguf", {"w": gguf.Blocks("IQ2_XS", (2, 256)), "b": np.ones(2, "f4")})
    for options in ([], ["--dequantize"], ["--dtype", "float16"]):
        assert "IQ2_XS" in refusal(source, *options)
    assert run("inspect", source, "--hash", "--json").json()["tensors"][0]["dtype"] == "IQ2_XS"
    assert tf.convert(source, tmp_path / "rest.pt", exclude="w").written == ["b"]


def test_diff_and_check_see_the_values(tmp_path):
    blocks = gguf.Blocks("Q6_K", (2, 256))
    source = gguf.write(tmp_path / "in.gguf", {"w": blocks})
    tf.save({"w": blocks.values()}, tmp_path / "values.pt")
    assert tf.diff(source, tmp_path / "values.pt")["equal"]
    assert tf.diff(source, source, raw=True)["equal"]
    blocks.data[1, 208:] = 0xFF
    assert "not finite" in refusal(gguf.write(source, {"w": blocks}))
    assert not tf.check(source)["ok"]


@pytest.fixture
def parts(tmp_path):
    contents = [{}, {"a": np.ones(2, "f4")}, {"b": gguf.Blocks("Q8_0", (1, 32))}]
    return [
        gguf.write(
            tmp_path / f"m-{number + 1:05}-of-00003.gguf",
            tensors,
            {"split.no": number, "split.count": 3, "split.tensors.count": 2}
            | ({} if number else {"name": "m"}),
        )
        for number, tensors in enumerate(contents)
    ]


def test_any_part_or_the_folder_opens_a_whole_set(parts, tmp_path):
    for source in (*parts, tmp_path):
        assert (list(tf.open(source)), tf.open(source).metadata) == (["a", "b"], {"name": "m"})


def test_a_set_must_be_whole(parts, tmp_path):
    gguf.write(parts[2], {}, {"split.no": 2, "split.count": 3, "split.tensors.count": 2})
    assert "header says 2" in refusal(parts[0])
    parts[2].write_bytes(parts[1].read_bytes())
    assert "not part 3" in refusal(parts[0])
    parts[2].unlink()
    assert "is missing" in refusal(parts[0])
    assert "one of 3 parts" in refusal(parts[1].rename(tmp_path / "renamed.gguf"))


@pytest.mark.parametrize(("version", "message"), [(1, "version 1"), (3 << 24, "big-endian")])
def test_other_versions(version, message, tmp_path):
    assert message in refusal(gguf.write(tmp_path / "in.gguf", {}, version=version))


def test_a_wrong_type_shows_in_the_layout(tmp_path):
    source = gguf.write(tmp_path / "in.gguf", {name: gguf.Blocks("Q8_0", (4, 32)) for name in "ab"})
    listing = struct.pack("<QQI", 32, 4, 8)
    source.write_bytes(source.read_bytes().replace(listing, listing[:-4] + struct.pack("<I", 2), 1))
    assert "is due after" in refusal(source)


@pytest.mark.parametrize(
    ("field", "damage"),
    [(b"GGUF\3\0\0\0\2", b"GGUF\3\0\0\0\1"), (struct.pack("<QQ", 32, 4), struct.pack("<QQ", 32, 2))],
    ids=["the count of tensors", "the last shape"],
)
def test_damage_that_leaves_bytes_over(field, damage, tmp_path):
    source = gguf.write(tmp_path / "in.gguf", {"a": np.ones(3, "f4"), "b": np.ones((4, 32), "f4")})
    source.write_bytes(source.read_bytes().replace(field, damage, 1))
    assert "left over" in refusal(source)


def test_damage_never_ends_in_a_traceback(parts, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_TRACEBACK", "1")
    data, rng = parts[2].read_bytes(), random.Random(0)
    for _ in range(200):
        parts[2].write_bytes(damaged(data, rng))
        assert run("convert", parts[2], parts[2].with_name("out.pt"), "--force").status in (0, 3)
