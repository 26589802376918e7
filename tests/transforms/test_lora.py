import json

import numpy as np
import pytest

import tensorferry as tf
from support import case, case_names, fingerprints, quantized, run
from support.lora import factors, product, save_adapter, save_base
from support.quantized import BF16

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def weights(rng):
    shapes = {EMBEDDING: (10, 8), "model.up.weight": (12, 8), "model.square.weight": (8, 8)}
    return {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}


@pytest.fixture
def merge(tmp_path, weights):
    """Merge an adapter into `weights`; gives the tensors, the config and the warnings."""

    def merged(tensors, base_config=(), **config):
        base = save_base(tmp_path / "base", weights, **dict(base_config))
        report = tf.convert(
            base, f"{tmp_path}/out/", lora=save_adapter(tmp_path / "adapter", tensors, **config)
        )
        return (
            tf.load(tmp_path / "out", "numpy"),
            json.loads((tmp_path / "out/config.json").read_text()),
            report.warnings,
        )

    return merged


def assert_close(found, expected):
    """The tolerance that the documentation states."""
    assert found.shape == expected.shape
    error = np.abs(found.astype("f8") - expected.astype("f8"))
    within = error <= 1e-6 * np.abs(expected.astype("f8")).max()
    if found.itemsize == 2:
        expected = expected.astype(found.dtype)
        assert (found == expected).mean() >= 0.999
        within |= np.abs(found.view("i2").astype(int) - expected.view("i2")) <= 1
    assert within.all()


@pytest.mark.parametrize("name", case_names("lora/*.expected.json", ".expected.json"))
def test_a_case_gives_pefts_result(name, tmp_path):
    folder, expected = case(name), json.loads(case(name + ".expected.json").read_text())
    result = run("convert", folder / "base", f"{tmp_path}/", "--lora", folder / "adapter", "--json")
    if expected.get("refuse"):
        assert (result.status, list(tmp_path.iterdir())) == (3, [])
        return
    found, merged = tf.open(tmp_path), tf.open(folder / "merged.safetensors")
    assert {name: tensor.dtype for name, tensor in found.items()} == {n: t.dtype for n, t in merged.items()}
    for tensor in merged:
        if tensor in expected["changed"]:
            assert_close(found[tensor].numpy(), merged[tensor].numpy())
        else:
            assert found[tensor].tobytes() == merged[tensor].tobytes()
    config = json.loads((tmp_path / "config.json").read_text())
    assert config.get("tie_word_embeddings") == expected.get("tie_word_embeddings")
    assert bool(result.json()["warnings"]) == (folder.name == "embedding_tied")
    accounted = {source for entry in result.json()["tensors"] for source in entry["sources"]}
    assert accounted == {*tf.open(folder / "base"), *tf.open(folder / "adapter")}


@pytest.mark.parametrize(("outputs", "inputs", "rank"), [(301, 1003, 5), (7, 9001, 40), (3, 5, 1)])
@pytest.mark.parametrize("layout", ["linear", "conv1d"])
@pytest.mark.parametrize("dora", [False, True])
def test_weights_of_several_pieces(outputs, inputs, rank, layout, dora, rng, weights, merge):
    weight, adapter = (
        rng.normal(size=(outputs, inputs)).astype("f4"),
        factors(rng, "big", outputs, inputs, rank),
    )
    expected = weight + product(adapter, "big") * (6 / rank)
    if dora:
        lengths = adapter["big.lora_magnitude_vector"] = rng.uniform(1, 2, outputs).astype("f4")
        expected *= (lengths / np.linalg.norm(expected, axis=1))[:, None]
    turn = np.transpose if layout == "conv1d" else np.asarray
    weights["big.weight"] = turn(weight)
    found, _, _ = merge(adapter, r=rank, use_dora=dora, fan_in_fan_out=layout == "conv1d")
    assert_close(found["big.weight"], turn(expected))


def test_several_adapters_with_a_scale_onto_a_quantised_base_in_shards(rng, tmp_path):
    base = quantized.small(quantized.block_fp8)
    expected, options = base.values.astype(BF16), []
    for name in ("first", "second"):
        adapter = factors(rng, "m", *expected.shape)
        expected = (expected.astype("f8") + product(adapter, "m") * -0.75).astype("f4").astype(BF16)
        options += ["--lora", save_adapter(tmp_path / name, adapter)]
    options += ["--lora-scale", -0.5, "--max-shard-size", 100]
    assert run("convert", base.save(tmp_path / "base"), f"{tmp_path}/out/", *options).status == 0
    assert_close(tf.open(tmp_path / "out")["m.weight"].numpy(), expected)
    assert "quantization" not in (tmp_path / "out/config.json").read_text()


def test_an_embeddings_update_is_rounded_before_it_is_added(rng, weights, merge):
    weights[EMBEDDING] = weights[EMBEDDING].astype(BF16)
    a, b = factors(rng, "e", 8, 10).values()
    found, _, _ = merge({"model.embed_tokens.lora_embedding_A": a, "model.embed_tokens.lora_embedding_B": b})
    assert_close(found[EMBEDDING], weights[EMBEDDING] + (b @ a * 1.5).T.astype(BF16))


@pytest.mark.parametrize("stored", ["absent", "copy"])
def test_an_update_of_a_tied_head_changes_the_embedding_with_a_warning(stored, rng, weights, merge):
    weights.update({HEAD: weights[EMBEDDING].copy()} if stored == "copy" else {})
    adapter = factors(rng, "lm_head", 10, 8)
    found, config, (warning,) = merge(adapter, {"tie_word_embeddings": True})
    assert (set(found), config["tie_word_embeddings"], "tied" in warning) == (set(weights), True, True)
    for name in {HEAD, EMBEDDING} & set(found):
        assert_close(found[name], weights[EMBEDDING] + product(adapter, "lm_head") * 1.5)


def test_an_update_that_tied_modules_share_is_added_once(rng, weights, merge):
    adapter = factors(rng, "lm_head", 10, 8)
    a, b = adapter.values()
    adapter |= {"model.embed_tokens.lora_embedding_A": b.T, "model.embed_tokens.lora_embedding_B": a.T}
    found, _, warnings = merge(adapter, ensure_weight_tying=True)
    assert_close(found[EMBEDDING], weights[EMBEDDING] + b @ a * 1.5)
    assert warnings == []


@pytest.mark.parametrize(("trained", "other"), [(HEAD, EMBEDDING), (EMBEDDING, HEAD)])
def test_a_trained_copy_of_a_tied_weight_unties_it(trained, other, rng, weights, merge):
    adapter = {**factors(rng, "model.up", 12, 8), trained: np.ones((10, 8), "f2")}
    found, config, _ = merge(adapter, {"tie_word_embeddings": True}, modules_to_save=[trained.split(".")[-2]])
    assert (found[trained].dtype, config["tie_word_embeddings"]) == ("f4", False)
    assert (found[trained] == 1).all()
    assert np.array_equal(found[other], weights[EMBEDDING])


def test_a_larger_vocabulary_reaches_the_config(rng, merge):
    larger = np.ones((13, 8), "f4")
    adapter = {**factors(rng, "model.up", 12, 8), EMBEDDING: larger, HEAD: larger.copy()}
    found, config, _ = merge(adapter, {"vocab_size": 10, "tie_word_embeddings": True})
    assert (found[EMBEDDING].shape, HEAD in found, config["vocab_size"]) == ((13, 8), False, 13)


def test_gpt2_files_lack_a_prefix_and_mix_their_layouts(rng, weights, merge):
    weights |= {"h.0.c_proj.weight": np.zeros((8, 8), "f4"), HEAD: np.zeros((8, 8), "f4")}
    adapter = factors(rng, "transformer.h.0.c_proj", 8, 8) | factors(rng, "lm_head", 8, 8)
    found, _, _ = merge(adapter, {"model_type": "gpt2", "tie_word_embeddings": False}, fan_in_fan_out=False)
    assert_close(found["h.0.c_proj.weight"], product(adapter, "transformer.h.0.c_proj").T * 1.5)
    assert_close(found[HEAD], product(adapter, "lm_head") * 1.5)


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({"model.up.lora_B.weight": None}, {}, "calls for"),
        ({"model.up.lora_E": (4, 1)}, {}, "lora_E"),
        ({"model.up.lora_magnitude_vector": (12,)}, {}, "lora_magnitude_vector"),
        ({"model.up.lora_A.weight": (4, 9)}, {}, "do not fit"),
        ({"model.up.lora_A.weight": (4, 12), "model.up.lora_B.weight": (8, 4)}, {}, "do not fit"),
        ({"model.upp.lora_A.weight": (4, 8), "model.upp.lora_B.weight": (12, 4)}, {}, "did you mean"),
        ({"model.up.lora_B.bias": (12,)}, {"lora_bias": True}, "no tensor 'model.up.bias'"),
        ({"score.weight": (2, 8)}, {}, "no tensor 'score.weight'"),
        ({"model.square.weight": (9, 8)}, {}, "shape [9, 8]"),
        ({}, {"use_dora": True}, "lora_magnitude_vector"),
        ({}, {"r": 8}, "config says 8"),
        ({}, {"lora_alpha": None}, "lora_alpha"),
        ({}, {"rank_pattern": {"(": 2}}, "regular expression"),
        ({}, {"peft_type": "ADALORA"}, "ADALORA"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({}, {"target_parameters": ["experts"]}, "target_parameters"),
        ({}, {"use_next_years_variant": True}, "use_next_years_variant"),
    ],
)
def test_what_cannot_be_merged_is_refused(changes, config, message, rng, merge):
    adapter = factors(rng, "model.up", 12, 8) | {
        name: shape and np.ones(shape, "f4") for name, shape in changes.items()
    }
    with pytest.raises(tf.InputError, match="cannot merge") as error:
        merge({name: value for name, value in adapter.items() if value is not None}, **config)
    assert message in str(error.value)


def test_the_adapter_is_an_input_and_needs_its_config(rng, weights, tmp_path):
    base = save_base(tmp_path / "base", weights)
    file = save_adapter(tmp_path / "adapter", factors(rng, "model.up", 12, 8)) / "adapter_model.safetensors"
    before = fingerprints(tf.open(file))
    assert run("convert", base, file, "--lora", file, "--force").status != 0
    assert fingerprints(tf.open(file)) == before
    assert run("convert", base, tmp_path / "out.pt", "--lora-scale", 2).status == 2
    file.with_name("adapter_config.json").unlink()
    assert "lora_alpha" in run("convert", base, tmp_path / "out.pt", "--lora", file).stderr


def test_a_flag_that_peft_ignored_does_not_transpose_a_linear_layer(rng, weights, merge):
    adapter = factors(rng, "model.square", 8, 8)
    found, _, _ = merge(adapter, {"transformers_version": "4.40.0"}, fan_in_fan_out=True)
    assert_close(
        found["model.square.weight"], weights["model.square.weight"] + product(adapter, "model.square") * 1.5
    )


@pytest.mark.parametrize(("module", "stored"), [("up", "model.up"), ("model.visual.fc", "visual.fc")])
def test_a_module_whose_path_begins_otherwise_in_the_file(module, stored, rng, weights, merge):
    weights[f"{stored}.weight"] = np.zeros((12, 8), "f4")
    adapter = factors(rng, module, 12, 8)
    assert_close(merge(adapter)[0][f"{stored}.weight"], product(adapter, module) * 1.5)


@pytest.mark.parametrize("config", [{"is_encoder_decoder": True}, {"architectures": ["BertForMaskedLM"]}])
def test_only_a_decoder_is_untied(config, rng, merge):
    adapter = {**factors(rng, "model.up", 12, 8), EMBEDDING: np.ones((10, 8), "f4")}
    with pytest.raises(tf.InputError, match="only a decoder can be untied"):
        merge(adapter, config, modules_to_save=["embed_tokens"])
