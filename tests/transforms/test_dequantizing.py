import json
import random

import numpy as np
import pytest

import tensorferry as tf
from support import case, case_names, damaged, fingerprints, heavy_imports, quantized, run
from support.quantized import BF16, SCHEMES, small

every_case = pytest.mark.parametrize("name", case_names("quantized/*.expected.json", ".expected.json"))
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def assert_decodes(weight, folder):
    source = weight.save(folder / "in")
    for dtype in (None, "float32"):
        found = tf.load(source, "numpy", dequantize=True, dtype=dtype)
        assert set(found) == {weight.name, "norm.weight"}
        assert found[weight.name].shape == weight.values.shape
        assert found[weight.name].tobytes() == weight.values.astype(dtype or weight.dtype).tobytes()


def refusal(source, *options):
    result = run("convert", source, source.with_name("out.safetensors"), "--dtype", "float32", *options)
    assert (result.status, source.with_name("out.safetensors").exists()) == (3, False)
    return result.stderr


@every_case
def test_a_case_gives_its_librarys_bits(name, tmp_path):
    source, expected = case(name), json.loads(case(name + ".expected.json").read_text())
    report = tf.convert(source, f"{tmp_path}/", dequantize=True, verify=True)
    assert fingerprints(tf.open(tmp_path)) == fingerprints(expected["tensors"])
    assert {name for entry in report.tensors for name in entry.sources} == set(tf.open(source))
    assert report.warnings == []
    config = json.loads((source / "config.json").read_text())
    assert tf.inspect(source)["quantization"] == config.pop("quantization_config")["quant_method"]
    assert json.loads((tmp_path / "config.json").read_text()) == config
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.slow
def test_transformers_loads_the_results(tmp_path):
    from transformers import AutoModelForCausalLM

    for name in ("fp8_block_edges", "gptoss_mxfp4", "gptq_v1", "bnb_int8", "ct_fp8_tensor"):
        tf.convert(case(f"quantized/{name}"), f"{tmp_path / name}/", dtype="bfloat16")
        _, problems = AutoModelForCausalLM.from_pretrained(tmp_path / name, output_loading_info=True)
        assert not any(problems.values()), name


@every_scheme
def test_weights_of_several_pieces(scheme, tmp_path):
    assert_decodes(scheme(np.random.default_rng(1), 456, 1248), tmp_path)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", [1, 2])
def test_gptq_of_every_width(bits, version, tmp_path):
    assert_decodes(small(quantized.gptq, bits=bits, version=version), tmp_path)


@pytest.mark.parametrize("bits", range(1, 9))
def test_packed_integers_of_every_width(bits, tmp_path):
    assert_decodes(quantized.packed_integers(np.random.default_rng(0), 13, 35, bits, size=7), tmp_path)


def test_a_transposed_weight_of_several_bands(tmp_path):
    assert_decodes(quantized.gptq(np.random.default_rng(2), 2304, 1024, bits=8), tmp_path)


@pytest.mark.parametrize("block", [(1, 256), (1, 100), (1, 32)])
def test_every_fp8_code_with_scales_of_every_size(block, tmp_path):
    rng = np.random.default_rng(0)
    weight = quantized.block_fp8(rng, 700, 256, block)
    codes, scales = weight.tensors.values()
    codes.view("u1")[:] = np.arange(256)
    codes.view("u1")[10:, 127::128] = 0  # Only some rows have the two NaNs.
    scales *= np.ldexp(rng.choice([-1, 1], (700, 1)), rng.integers(-140, 120, (700, 1)))
    scales[-100:] = scales[-100:].astype(BF16)  # These give products halfway between two results.
    found = tf.load(weight.save(tmp_path), "lazy", dequantize=True)["m.weight"].numpy()
    expected = (codes.astype("f4") * scales.repeat(block[1], 1)[:, :256]).astype(BF16)
    assert np.array_equal(np.isnan(found), np.isnan(expected))
    assert found[~np.isnan(found)].tobytes() == expected[~np.isnan(found)].tobytes()


def test_each_fused_expert_has_its_own_edge_blocks(tmp_path):
    assert_decodes(small(quantized.block_fp8, experts=(3,)), tmp_path)


def test_gptq_bits_and_groups_may_differ_by_module(tmp_path):
    weight = small(quantized.gptq, bits=8).configured(bits=4, group_size=128, dynamic={"+:m": {"bits": 8}})
    assert_decodes(weight, tmp_path)


def test_four_bit_codes_may_be_labelled_as_floats(tmp_path):
    weight = quantized.nf4(np.random.default_rng(0), 4, 22)
    weight.tensors["weight"] = weight.tensors["weight"].reshape(-1, 2).view(BF16)
    assert_decodes(weight, tmp_path)


@every_scheme
def test_any_slice_of_a_lazy_weight(scheme, tmp_path):
    weight = small(scheme)
    lazy = tf.load(weight.save(tmp_path), "lazy", dtype="float32")[weight.name]
    assert lazy.T.tobytes() == weight.values.T.tobytes()
    for start, stop in [(0, 1), (5, 6), (3, 200), (131, 4099)]:
        assert lazy.reshape(-1)[start:stop].tobytes() == weight.values.ravel()[start:stop].tobytes()


def test_only_an_option_dequantises_and_raw_casts_as_stored(tmp_path):
    weight = small(quantized.block_fp8)
    source = weight.save(tmp_path / "in")
    tf.convert(source, f"{tmp_path}/copy/")
    assert fingerprints(tf.open(tmp_path / "copy")) == fingerprints(tf.open(source))
    assert (tmp_path / "copy/config.json").read_text() == (source / "config.json").read_text()
    assert run("convert", source, tmp_path / "raw.npz", "--raw", "--dtype", "float32").status == 0
    assert np.array_equal(np.load(tmp_path / "raw.npz")["m.weight"], weight.tensors["weight"].astype("f4"))
    tf.save(tf.open(source), tmp_path / "saved.npz", dtype="float32")
    assert np.array_equal(np.load(tmp_path / "saved.npz")["m.weight"], weight.values)


def test_a_selection_does_not_part_codes_from_scales(tmp_path):
    weight = small(quantized.channel_int8)
    tf.save({"state": {"m": weight.tensors}, "step": 3}, tmp_path / "in.pt")
    options = {"dtype": "float32", "select": "state", "include": "*.weight"}
    report = tf.convert(tmp_path / "in.pt", tmp_path / "out.npz", **options)
    assert np.array_equal(np.load(tmp_path / "out.npz")["m.weight"], weight.values)
    assert report.tensors[0].sources == ("state.m.weight", "state.m.weight_scale")


def test_what_only_resembles_a_quantised_model_is_cast(tmp_path):
    codes = small(quantized.block_fp8).tensors["weight"]
    plain = {"a.weight": codes, "b.weight": np.ones((2, 2), "f2"), "b.weight_scale": np.ones(1, "f2")}
    tf.save({**plain, "b.index": np.ones((2, 2), "i4")}, tmp_path / "in.safetensors")
    found = tf.load(tmp_path / "in.safetensors", "numpy", dtype="float32")
    assert len(found) == 4
    assert all(np.array_equal(found[name], value.astype("f4")) for name, value in plain.items())


def test_a_config_that_hf_is_given_stops_calling_the_model_quantised(tmp_path):
    source = case("quantized/gptq_v1")
    tf.recipes.hf(source, tmp_path, config=source, dequantize=True)
    assert "quantization_config" not in (tmp_path / "config.json").read_text()


def test_a_pipelines_models_have_their_own_configs(tmp_path):
    weight = small(quantized.block_fp8)
    weight.save(tmp_path / "in/transformer")
    (tmp_path / "in/model_index.json").write_text('{"transformer": ["diffusers", "Model"]}')
    tf.convert(tmp_path / "in", f"{tmp_path}/out/", dtype="float32")
    assert tf.open(tmp_path / "out/transformer")["m.weight"].tobytes() == weight.values.tobytes()
    assert "quantization" not in (tmp_path / "out/transformer/config.json").read_text()


@every_scheme
def test_every_part_is_needed_and_must_fit(scheme, tmp_path):
    weight = small(scheme)
    for number, (name, tensor) in enumerate(weight.tensors.items()):
        if name != "weight_format":
            refusal(weight.save(tmp_path / f"missing{number}", **{name: None}))
        # A matrix with one row fewer has the same blocks.
        if name != "weight_format" and (scheme, name) != (quantized.block_fp8, "weight"):
            refusal(weight.save(tmp_path / f"short{number}", **{name: tensor[:-1]}))


@pytest.mark.parametrize(
    ("scheme", "name", "value", "message"),
    [
        (quantized.block_fp8, "weight_scale_inv", np.nan, "is nan"),
        (quantized.awq, "scales", np.inf, "is inf"),
        (quantized.gpt_oss, "up_proj_scales", 255, "is nan"),
        (quantized.nvfp4, "weight_global_scale", 0, "positive"),
        (quantized.nf4, "weight.nested_absmax", np.nan, "is nan"),
        (quantized.nf4, "weight.quant_map", np.nan, "damaged"),
        (quantized.gptq, "g_idx", 4, "group 4"),
        (quantized.packed_integers, "weight_g_idx", -1, "group -1"),
        (quantized.llm_int8, "weight_format", 1, "row-major"),
    ],
)
def test_damaged_scales(scheme, name, value, message, tmp_path):
    weight = small(scheme)
    weight.tensors[name].flat[-1] = value
    assert message in refusal(weight.save(tmp_path / "in"))


@pytest.mark.parametrize(
    ("scheme", "settings", "message"),
    [
        (quantized.block_fp8, {"quant_method": "hqq"}, "'hqq'"),
        (quantized.block_fp8, {"weight_block_size": [128, 128]}, "need scales of shape [1, 1]"),
        (quantized.block_fp8, {"weight_block_size": None}, "weight_block_size"),
        (quantized.channel_int8, {"transform_config": {"config_groups": {}}}, "rotated"),
        (quantized.channel_int8, {"sparsity_config": {"format": "sparse-bitmask"}}, "sparsity_config"),
        (quantized.channel_int8, {"quantization_status": "frozen"}, "'frozen'"),
        (quantized.channel_int8, {"format": "marlin-24"}, "marlin-24"),
        (quantized.gptq, {"checkpoint_format": "marlin"}, "marlin"),
        (quantized.gptq, {"pack_dtype": "int16"}, "int16"),
        (quantized.gptq, {"group_size": 64}, "groups of 64"),
        (quantized.gptq, {"bits": 8}, "8 bits"),
        (quantized.awq, {"version": "gemv"}, "GEMV"),
        (quantized.awq, {"quant_method": "fp8"}, "codes without their scales"),
    ],
)
def test_unknown_and_inconsistent_configs(scheme, settings, message, tmp_path):
    assert message in refusal(small(scheme).configured(**settings).save(tmp_path / "in"))


@every_scheme
def test_without_a_config_it_is_right_or_refused(scheme, tmp_path):
    weight = small(scheme)._replace(config={})
    if scheme in (quantized.block_fp8, quantized.gptq, quantized.awq):
        assert "config.json" in refusal(weight.save(tmp_path / "in"))
    else:
        tf.convert(weight.save(tmp_path / "in"), tmp_path / "out.npz", dtype="float32")
        assert np.load(tmp_path / "out.npz")[weight.name].tobytes() == weight.values.tobytes()


def test_codes_beside_a_scale_of_an_unknown_name(tmp_path):
    weight = small(quantized.block_fp8)._replace(config={})
    source = weight.save(tmp_path / "in", weight_scale_inv=None, scale_weight=np.ones(1, "f4"))
    assert "unknown" in refusal(source)
    assert tf.inspect(source)["quantization"] == "unknown"


@every_scheme
def test_a_damaged_config_never_ends_in_a_traceback(scheme, tmp_path):
    source, rng = small(scheme).save(tmp_path), random.Random(0)
    text = (source / "config.json").read_bytes()
    for _ in range(25):
        (source / "config.json").write_bytes(damaged(text, rng))
        assert run("convert", source, tmp_path / "out.pt", "--dequantize", "--dry-run").status in (0, 3)


def test_diff_compares_a_quantised_model_with_its_original_by_value(tmp_path):
    weight = small(quantized.awq)
    source, original = weight.save(tmp_path / "in"), tmp_path / "original.pt"
    tf.save({"m.weight": weight.values + np.float32(0.01), "norm.weight": np.ones(4, BF16)}, original)
    assert [run("diff", source, original, "--atol", atol).status for atol in (0.02, 0.005)] == [0, 1]
    assert "m.qweight" in tf.diff(source, original, raw=True)["missing"]
    tf.convert(source, tmp_path / "copy.pt")
    assert tf.diff(source, tmp_path / "copy.pt")["compared"] == tf.diff(source, source)["compared"] == 4


def test_dequantising_imports_nothing_heavy(tmp_path):
    sources = [small(scheme).save(tmp_path / scheme.__name__) for scheme in SCHEMES]
    script = "import tensorferry as tf\nfor s in sys.argv[1:]: tf.convert(s, s + '.pt', dtype='bfloat16')"
    assert heavy_imports(script, *sources) == []


@pytest.mark.parametrize("scheme", [quantized.gptq, quantized.awq, quantized.nf4, quantized.llm_int8])
def test_gpt2s_layers_get_their_own_layout_back(scheme, tmp_path):
    weight = small(scheme)
    tensors = {
        f"{module}.{name}": t for module in ("c_proj", "lm_head") for name, t in weight.tensors.items()
    }
    tf.save(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "quantization_config": weight.config})
    )
    found = tf.load(tmp_path, "numpy", dtype="float32")
    assert np.array_equal(found["c_proj.weight"], weight.values.T)
    assert np.array_equal(found["lm_head.weight"], weight.values)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-bitmask"}}, "sparsity"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
    ],
)
def test_a_config_is_refused_even_if_no_tensor_has_a_known_name(config, message, tmp_path):
    weight = small(quantized.gptq)._replace(tensors={"B": np.ones((2, 2), "i4")}, config=config)
    assert message in refusal(weight.save(tmp_path / "in"))


def test_modelopt_is_not_taken_for_compressed_tensors(tmp_path):
    source = small(quantized.channel_int8)._replace(config={}).save(tmp_path / "in")
    (source / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "W8A8_SQ_PER_CHANNEL"}}')
    assert "'modelopt'" in refusal(source)


def test_a_plain_fp8_model_may_have_parameters_called_scale(tmp_path):
    codes = small(quantized.block_fp8).tensors["weight"]
    names = ["blocks.0.scale_shift_table", "text_projection", "logit_scale"]
    tf.save(dict.fromkeys(names, codes), tmp_path / "in.safetensors")
    found = tf.load(tmp_path / "in.safetensors", "numpy", dtype="float32")
    assert all(np.array_equal(found[name], codes.astype("f4")) for name in names)


def test_packed_integers_must_have_the_bits_that_the_config_says(tmp_path):
    weight = small(quantized.packed_integers, bits=8)._replace(config=small(quantized.packed_integers).config)
    refusal(weight.save(tmp_path / "in"))
