"""Paddle's containers, on files built here and against Paddle itself."""

import json
import pickle
import random
import struct
import tarfile

import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import damaged, fingerprints, heavy_imports, paddle, run, sample
from support.paddle_files import pir_program, program, random_arrays, record, write_pickle, write_variables

ARRAYS = random_arrays({"w_2": (2, 2), "a": (2, 2), "w_10": (2, 2), "W_1": (3,)})
USES = [("matmul_v2", "Y", "w_2", False), ("matmul_v2", "Y", "w_10", True), ("lookup_table", "W", "a", False)]
COMBINED = b"".join(record(ARRAYS[name]) for name in ("W_1", "a", "w_10", "w_2"))


class Disguised:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def assert_holds(source, arrays):
    assert fingerprints(tf.open(source)) == fingerprints(tf.Checkpoint(arrays))


def test_a_folder_of_variables_is_named_by_paths(tmp_path):
    arrays = random_arrays({"scope/fc_0.w_0": (2, 3), "scalar": (), "empty": (0, 2)})
    write_variables(tmp_path / "model", arrays)
    (tmp_path / "model/notes").write_text("hello")
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model", "enclosing")
    for source in (tmp_path / "model", tmp_path / "model.tar.gz"):
        assert_holds(source, arrays)
        assert tf.open(source).layers == {"scope/fc_0.w_0": "linear"}
        assert "'notes'" in tf.open(source).warnings[0]


@pytest.mark.parametrize("length", [0, 3, 18, 30])
def test_a_cut_off_variable_is_an_error(tmp_path, length):
    write_variables(tmp_path, ARRAYS)
    (tmp_path / "a").write_bytes(record(ARRAYS["a"])[:length])
    result = run("inspect", tmp_path)
    assert result.status == 3
    assert str(tmp_path / "a") in result.stderr


@pytest.mark.parametrize(
    "names",
    [
        ("__model__", "__params__"),
        ("model", "params"),
        ("x.pdmodel", "x.pdiparams"),
        ("x.json", "x.pdiparams"),
    ],
)
def test_a_combined_file_is_in_code_point_order(tmp_path, names):
    spell = pir_program if names[0].endswith(".json") else program
    (tmp_path / names[0]).write_bytes(spell(ARRAYS, USES))
    (tmp_path / names[1]).write_bytes(COMBINED)
    for source in ("", *names):
        assert_holds(tmp_path / source, ARRAYS)
        assert tf.open(tmp_path / source).layers == {
            "w_2": "linear",
            "w_10": "transposed_linear",
            "a": "embedding",
        }


@pytest.mark.parametrize(
    ("content", "message"),
    [(COMBINED + record(ARRAYS["a"]), "holds 5 tensors"), (record(ARRAYS["a"]) * 4, "'W_1' is stored as")],
    ids=["count", "shape"],
)
def test_a_combined_file_must_match_its_program(tmp_path, content, message):
    (tmp_path / "x.pdmodel").write_bytes(program(ARRAYS))
    (tmp_path / "x.pdiparams").write_bytes(content)
    with pytest.raises(tf.InputError, match=message):
        tf.open(tmp_path / "x")


def test_a_program_notices_missing_variables(tmp_path):
    (tmp_path / "__model__").write_bytes(program(ARRAYS))
    with pytest.raises(tf.InputError, match="not beside it"):
        tf.open(tmp_path / "__model__")
    write_variables(tmp_path, {"a": ARRAYS["a"]})
    with pytest.raises(tf.InputError, match="'w_10' is missing"):
        tf.open(tmp_path)
    assert_holds(write_variables(tmp_path, ARRAYS) / "__model__", ARRAYS)


def test_an_info_file_renames_the_variables(tmp_path):
    (tmp_path / "x.pdmodel").write_bytes(program(ARRAYS, USES))
    (tmp_path / "x.pdiparams").write_bytes(COMBINED)
    info = write_pickle(
        tmp_path / "x.pdiparams.info", {name: {"structured_name": f"net.{name}"} for name in ARRAYS}
    )
    assert_holds(info, {f"net.{name}": array for name, array in ARRAYS.items()})
    assert tf.open(info).layers["net.w_2"] == "linear"
    with pytest.raises(tf.InputError, match="do not fit"):
        tf.open(write_pickle(info, {"other": {"structured_name": "x"}}))


def test_without_a_program_tensors_are_numbered(tmp_path):
    (tmp_path / "weights").write_bytes(COMBINED)
    checkpoint = tf.open(tmp_path / "weights")
    assert list(checkpoint) == ["0", "1", "2", "3"]
    assert "stores no names" in checkpoint.warnings[0]


def test_selected_rows_keep_their_numbers(tmp_path):
    (tmp_path / "rows").write_bytes(record(ARRAYS["a"], struct.pack("<IQqqq", 0, 2, 1, 7, 10)))
    checkpoint = tf.open(tmp_path / "rows")
    assert (checkpoint.tree["rows"], checkpoint.tree["height"]) == ([1, 7], 10)
    assert checkpoint["values"].tobytes() == ARRAYS["a"].tobytes()
    assert "selected rows" in checkpoint.warnings[0]


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_state_dict_conventions(tmp_path, protocol):
    big, half = np.arange(6, dtype="float32"), np.array([1.5, -2], ml_dtypes.bfloat16)
    content = {
        "StructuredToParameterName@@": {"big": "linear_0.w_0"},
        "big@@.1": big[:4],
        "big@@.0": big[4:],
        "half": half.view("uint16"),
        "UnpackBigParamInfor@@": {"big": {"OriginShape": (2, 3), "slices": ["big@@.1", "big@@.0"]}},
    }
    path = write_pickle(tmp_path / "misnamed.pkl", content, protocol)
    assert_holds(path, {"big": big.reshape(2, 3), "half": half})
    assert tf.open(path).layers == {"big": "linear"}
    del content["big@@.0"]
    with pytest.raises(tf.InputError, match=r"missing: 'big@@\.0'"):
        tf.open(write_pickle(tmp_path / "broken", content, protocol))


def test_disguised_tensors_are_taken_and_nothing_is_evaluated(tmp_path):
    array = ARRAYS["a"]
    content = {
        "model": {"w": Disguised(tuple, ("embedding_0.w_0", array))},
        "raw": Disguised(eval, "data", {"data": array.copy()}),
        "other": Disguised(eval, "1 / 0"),
    }
    checkpoint = tf.open(write_pickle(tmp_path / "nested", content))
    assert (checkpoint.format, list(checkpoint)) == ("paddle", ["model.w", "raw"])
    assert checkpoint.layers == {"model.w": "embedding"}
    assert checkpoint.tree["other"] == "1 / 0"


def test_a_plain_pickle_keeps_its_uint16(tmp_path):
    checkpoint = tf.open(write_pickle(tmp_path / "plain.pkl", {"x": np.ones(2, "uint16")}))
    assert (checkpoint.format, checkpoint["x"].dtype) == ("pickle", "uint16")


def test_a_folder_says_what_it_passed_over(tmp_path):
    write_pickle(tmp_path / "a.pdparams", ARRAYS)
    write_pickle(tmp_path / "a.pdopt", {"moment": ARRAYS["a"]})
    assert "'a.pdopt'" in tf.open(tmp_path).warnings[0]
    write_pickle(tmp_path / "b.pdparams", ARRAYS)
    with pytest.raises(tf.InputError, match="several Paddle models"):
        tf.open(tmp_path)


def test_the_info_file_gives_layer_names():
    with_names = tf.open(sample("paddle/v2_jit_pdmodel/inference.pdiparams.info"))
    assert fingerprints(with_names) == fingerprints(tf.open(sample("paddle/v2_net.pdparams")))


@pytest.mark.parametrize("name", ["v3_jit_pir/inference.json", "v2_jit_pdmodel/inference.pdmodel"])
def test_real_programs_give_layer_kinds(name):
    layers = tf.open(sample("paddle") / name).layers
    assert (layers["linear_1.w_0"], layers["embedding_0.w_0"]) == ("linear", "embedding")


def random_state(seed):
    generator = np.random.default_rng(seed)
    kinds = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"]
    return {
        f"layer{index}.é": (generator.random(generator.integers(0, 4, generator.integers(4))) * np.array(99))
        .astype(kind)[...]
        .T
        for index, kind in enumerate([*kinds, ml_dtypes.bfloat16])
    }


@pytest.mark.parametrize("seed", range(4))
def test_what_is_written_is_recognised_by_content(tmp_path, seed):
    state = random_state(seed)
    tree = {"model": state, "epoch": 3, "more": [ARRAYS["a"]]} if seed % 2 else state
    tf.save(tf.Checkpoint(tree), tmp_path / "out", to="paddle", verify=True)
    assert tf.open(tmp_path / "out").format == "paddle"
    assert_holds(tmp_path / "out", tree)


def test_unsigned_integers_are_widened_or_refused(tmp_path):
    report = tf.save({"x": np.array([65535], "uint16")}, tmp_path / "a.pdparams", verify=True)
    assert "wider" in report.warnings[0]
    assert pickle.loads((tmp_path / "a.pdparams").read_bytes())["x"].tolist() == [65535]
    with pytest.raises(tf.InputError, match="paddle has no uint64"):
        tf.save({"x": np.ones(1, "uint64")}, tmp_path / "b.pdparams")


def test_paddle_loads_what_is_written(tmp_path):
    state = random_state(7)
    tf.save(state, tmp_path / "flat.pdparams")
    tf.save({"model": state, "epoch": 3}, tmp_path / "nested.pdparams")
    script = """if True:
        import hashlib, json, sys, paddle
        flat, nested = map(paddle.load, sys.argv[1:])
        assert nested["epoch"] == 3
        print(json.dumps([
            {name: [str(t.dtype)[7:], list(t.shape), hashlib.sha256(t.numpy().tobytes()).hexdigest()]
             for name, t in state.items()} for state in (flat, nested["model"])]))"""
    loaded = json.loads(paddle(script, tmp_path / "flat.pdparams", tmp_path / "nested.pdparams"))
    assert loaded == json.loads(json.dumps([fingerprints(tf.Checkpoint(state))] * 2))


def test_damaged_programs_fail_cleanly(tmp_path):
    whole, chance = program(ARRAYS, USES), random.Random(1)
    (tmp_path / "x.pdiparams").write_bytes(COMBINED)
    statuses = set()
    for _ in range(150):
        (tmp_path / "x.pdmodel").write_bytes(damaged(whole, chance))
        statuses.add(run("inspect", tmp_path / "x.pdmodel").status)
    assert statuses == {0, 3}


def test_opening_and_mapping_import_no_array_library(tmp_path):
    write_variables(tmp_path / "folder", {"a": ARRAYS["a"]})
    write_pickle(tmp_path / "x.pdparams", ARRAYS)
    script = "import tensorferry as tf; tf.Map.load('paddle-torch').apply(tf.open(sys.argv[1]))"
    assert (
        heavy_imports(script, tmp_path / "folder")
        == heavy_imports(script, tmp_path / "x.pdparams")
        == ["yaml"]
    )
