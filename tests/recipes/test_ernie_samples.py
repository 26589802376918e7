"""The ernie recipe on models that ERNIE's and PaddleNLP's own code saved and ran."""

import json

import numpy as np
import pytest
import torch
import transformers

import tensorferry as tf
from support import fingerprints, sample, sample_names

SAMPLES = sample_names("ernie/*.hf.json", ".hf.json")
OUTPUTS = {"mlm_logits": "prediction_logits", "nsp_logits": "seq_relationship_logits", "logits": "logits"}


@pytest.mark.parametrize("name", SAMPLES)
def test_it_matches_the_reference_and_computes_the_same(tmp_path, name):
    expected = json.loads(sample(name + ".hf.json").read_text())
    tf.recipes.ernie(sample(name), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert {key: config.get(key) for key in expected["config"]} == expected["config"]
    assert fingerprints(tf.open(tmp_path)) == fingerprints(expected["tensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.convert_tokens_to_ids(expected["vocab"]) == list(range(len(expected["vocab"])))
    assert tokenizer.tokenize("Hello 文心") == ["hello", "文", "心"]

    architecture = getattr(transformers, config["architectures"][0])
    model, loading = architecture.from_pretrained(tmp_path, output_loading_info=True)
    assert not loading["missing_keys"]
    io = dict(np.load(sample(name + (".io.npz" if name.endswith(".gz") else "/io.npz"))))
    inputs = {key: torch.tensor(value).long() for key, value in io.items() if key.endswith(("_ids", "_mask"))}
    if config.get("task_id"):
        inputs["task_type_ids"] = torch.full_like(inputs["input_ids"], config["task_id"])
    with torch.no_grad():
        body, heads = transformers.AutoModel.from_pretrained(tmp_path)(**inputs), model(**inputs)
    found = {"sequence_output": body.last_hidden_state, "pooled_output": body.pooler_output}
    found |= {key: heads.get(field, heads.get("logits")) for key, field in OUTPUTS.items() if key in io}
    for key, value in found.items():
        real = io["attention_mask"] == 1 if value.ndim == 3 else ...
        np.testing.assert_allclose(value.numpy()[real], io[key][real], atol=1e-5, rtol=0, err_msg=key)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_maps_round_trip(name):
    source = tf.open(sample(name))
    rules = tf.Map.load("ernie-" + name.split("/")[1].split("_")[0].replace("nlp", "paddlenlp"))
    expected = {key.removeprefix("xnli_"): value for key, value in fingerprints(source).items()}
    assert fingerprints(rules.inverse().apply(rules.apply(source))) == expected


@pytest.mark.parametrize("name", ["nlp_ernie3_pretraining", "nlp_ernie3_seqcls", "nlp_base_taskid2"])
def test_reverse_gives_what_paddlenlp_saved(tmp_path, name):
    source = sample("ernie") / name
    tf.recipes.ernie(source, tmp_path / "hf")
    tf.recipes.ernie(tmp_path / "hf", tmp_path / "back", reverse=True)
    assert tf.diff(source, tmp_path / "back")["equal"]
    original, back = (
        json.loads((folder / "config.json").read_text()) for folder in (source, tmp_path / "back")
    )
    assert back.items() <= original.items()
    assert original.keys() - back.keys() == {"fuse", "pool_act", "paddlenlp_version"}
