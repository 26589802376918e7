"""Model folders: which weights are read, and which other files come along."""

import json
import shutil

import pytest

import tensorferry as tf
from support import run

CONFIG = {"model_type": "llama", "torch_dtype": "float32", "text_config": {"dtype": "float32"}}


def weights(path, value=1.0, **options):
    tf.save({name: tf.Tensor.full([4, 4], value).add(0) for name in "ab"}, path, **options)


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, float):
            weights(folder / name, content)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def value(source, **options):
    return float(tf.open(source, **options)["a"].numpy()[0, 0])


@pytest.fixture
def model(tmp_path):
    return fill(tmp_path / "model", {"model.safetensors": 1.0, "config.json": CONFIG, "tokenizer.json": "{}"})


def test_companions_come_along_and_other_weights_do_not(model, tmp_path):
    kept = {
        "README.md": "",
        "1_Pooling/config.json": "{}",
        "modules.json": "[]",
        "2_Dense/model.safetensors": 5.0,
    }
    fill(model, kept | {"pytorch_model.bin": 2.0, "optimizer.pt": 3.0, "tf_model.h5": "", ".git/HEAD": ""})
    fill(model, {"onnx/model.onnx": "", "onnx/config.json": "{}", "trainer_state.json": "{}", "head.pt": 4.0})
    report = tf.convert(model, f"{tmp_path}/out/", dtype="bfloat16")
    assert files(tmp_path / "out") == sorted([*kept, "config.json", "model.safetensors", "tokenizer.json"])
    assert json.loads((tmp_path / "out/config.json").read_text()) == {
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "text_config": {"dtype": "bfloat16"},
    }
    (warning,) = report.warnings
    assert warning.endswith("neither converted nor copied: 'head.pt'")


def test_weights_that_stay_behind_are_named_unless_they_are_copies(model, tmp_path):
    others = ["adapter_model.safetensors", "codec/model.safetensors", "model_1.safetensors"]
    copies = ["model.fp16.safetensors", "checkpoint-5/model.safetensors", "original/consolidated.00.pth"]
    (warning,) = tf.convert(fill(model, dict.fromkeys(others + copies, 2.0)), f"{tmp_path}/out/").warnings
    assert sorted(warning.partition("copied: ")[2].replace("'", "").split(", ")) == others


def test_the_weights_are_not_their_own_companion(tmp_path):
    tf.convert(fill(tmp_path / "in", {"weights.npz": 1.0, "config.json": CONFIG}), f"{tmp_path}/out/")
    assert files(tmp_path / "out") == ["config.json", "model.safetensors"]


def test_an_unchanged_config_keeps_its_bytes(model, tmp_path):
    (model / "config.json").write_bytes(b'\xef\xbb\xbf{"model_type": "t5",\r\n"dtype": "float32"}')
    tf.convert(model, f"{tmp_path}/out/", dtype="float32")
    assert (tmp_path / "out/config.json").read_bytes() == (model / "config.json").read_bytes()


def test_companions_need_two_folders_unless_asked_for(model, tmp_path):
    assert run("convert", model, f"{tmp_path}/a/", "--no-companions").status == 0
    assert run("convert", model / "model.safetensors", f"{tmp_path}/b/").status == 0
    assert run("convert", model, tmp_path / "c/model.safetensors").status == 0
    assert [files(tmp_path / name) for name in "abc"] == [["model.safetensors"]] * 3
    assert run("convert", model / "model.safetensors", f"{tmp_path}/d/", "--companions").status == 0
    assert files(tmp_path / "d") == files(model)


def test_a_companion_that_the_target_has_is_kept(model, tmp_path):
    out = fill(tmp_path / "out", {"config.json": "{}", "tokenizer.json": "{}"})
    for flags in ([], ["--force"]):
        result = run("convert", model, out, *flags)
        assert (result.status, (out / "config.json").read_text()) == (0, "{}")
        assert "config.json was kept" in result.stderr and "tokenizer.json" not in result.stderr
    assert run("convert", model, out, "--force", "--companions").status == 0
    assert json.loads((out / "config.json").read_text()) == CONFIG


def test_companions_come_out_of_an_archive(model, tmp_path):
    tf.convert(shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "model"), f"{tmp_path}/out/")
    assert files(tmp_path / "out") == files(model)


def test_weights_are_chosen_in_the_order_of_transformers(tmp_path):
    weights(tmp_path / "shards/model.safetensors", 2.0, max_shard_size=64)
    weights(tmp_path / "shards/pytorch_model.bin", 4.0, max_shard_size=64)
    folder = fill(tmp_path / "shards", {"model.safetensors": 1.0, "pytorch_model.bin": 3.0, "own.pt": 5.0})
    assert value(folder, from_="torch") == 3
    for expected, name in enumerate(
        ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"], 1
    ):
        assert value(folder) == expected
        (folder / name).unlink()
    assert value(folder) == 4
    assert value(fill(folder, {"config.json": {"transformers_weights": "own.pt"}})) == 5


def test_older_weights_that_would_be_loaded_instead_are_named(model, tmp_path):
    tf.convert(model, f"{tmp_path}/out/")
    assert "the older" in tf.convert(model, tmp_path / "out", to="torch").warnings[0]
    alone = tf.convert(model / "model.safetensors", tmp_path / "out", to="torch", force=True)
    assert "the older" in alone.warnings[0]


def test_variants(model, tmp_path):
    out = tmp_path / "out"
    tf.convert(model, out / "model.fp16.safetensors", max_shard_size=64)
    assert files(out) == [
        "model.fp16-00001-of-00002.safetensors",
        "model.fp16-00002-of-00002.safetensors",
        "model.safetensors.index.fp16.json",
    ]
    assert value(out) == value(out / "model.safetensors.index.fp16.json") == 1
    tf.convert(model, out / "model.safetensors.index.fp16.json", max_shard_size="1GB", force=True)
    assert files(out) == ["model.fp16.safetensors"]
    with pytest.raises(tf.InputError, match="several variants"):
        tf.open(fill(out, {"model.bf16.safetensors": 2.0}))
    assert value(fill(out, {"model.safetensors": 3.0})) == 3


def test_an_adapter_keeps_the_name_that_peft_looks_for(tmp_path):
    adapter = fill(
        tmp_path / "a", {"adapter_model.bin": 1.0, "training_args.bin": 2.0, "adapter_config.json": {}}
    )
    tf.convert(adapter, f"{tmp_path}/out/")
    assert files(tmp_path / "out") == ["adapter_config.json", "adapter_model.safetensors"]
    assert value(tmp_path / "out") == 1


def test_training_state_is_never_taken_for_the_model(tmp_path):
    folder = fill(tmp_path, {"scheduler.pt": 1.0, "rng_state_0.pth": 2.0, "config.json": CONFIG})
    with pytest.raises(tf.InputError, match="no weights"):
        tf.open(folder)
    assert value(fill(folder, {"weights/last.pt": 3.0, "optimizer_0/state.pt": 4.0})) == 3


def test_a_pipeline_is_converted_component_by_component(tmp_path):
    index = {"_class_name": "P", "unet": ["diffusers", "U"], "text": ["transformers", "T"], "scheduler": []}
    small = {"model_index.json": index, "scheduler/scheduler_config.json": {}, "unet/config.json": {}}
    small["text/config.json"] = CONFIG
    large = {"unet/diffusion_pytorch_model.bin": 1.0, "text/model.fp16.safetensors": 2.0}
    pipeline, out = fill(tmp_path / "pipeline", small | large), tmp_path / "out"
    assert list(tf.open(pipeline)) == ["unet.a", "unet.b", "text.a", "text.b"]
    report = tf.convert(pipeline, f"{out}/", dtype="float16", exclude="unet.b", verify=True)
    assert files(out) == sorted(
        [*small, "unet/diffusion_pytorch_model.safetensors", "text/model.safetensors"]
    )
    assert (value(out / "unet"), value(out / "text"), list(report.dropped)) == (1, 2, ["unet.b"])
    assert json.loads((out / "text/config.json").read_text())["torch_dtype"] == "float16"
    assert (
        "no longer form the pipeline" in tf.convert(pipeline, f"{tmp_path}/part/", select="unet").warnings[0]
    )


def test_shards_without_their_index_are_not_taken_for_a_model(tmp_path):
    with pytest.raises(tf.InputError, match="index of its shards"):
        tf.open(fill(tmp_path, {"model-00001-of-00002.safetensors": 1.0, "config.json": CONFIG}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "prompt", "answer"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", "The capital of France is", "Paris"),
        ("google-t5/t5-small", "Seq2SeqLM", "translate English to German: Good morning", "Guten Morgen"),
    ],
)
def test_a_real_model_generates_text_in_bfloat16(name, kind, prompt, answer, tmp_path):
    import huggingface_hub
    import transformers

    source = huggingface_hub.snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "*.model", "*.safetensors"]
    )
    tf.convert(source, tmp_path, dtype="bfloat16")
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    text = tokenizer.decode(model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=5)[0])
    assert str(model.dtype) == "torch.bfloat16" and answer in text
