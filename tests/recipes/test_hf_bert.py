import json

import numpy as np
import pytest

import tensorferry as tf
from support import case, fingerprints, run
from support.examples.tensorflow import bundle

SETTINGS = {"hidden_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 7}


def google_bert(folder, head=None, settings=SETTINGS, without=""):
    layer = "bert/encoder/layer_0"
    dense = [f"{layer}/attention/self/{name}" for name in ("query", "key", "value")] + ["bert/pooler/dense"]
    dense += [f"{layer}/{name}/dense" for name in ("attention/output", "intermediate", "output")]
    norms = ["bert/embeddings", f"{layer}/attention/output", f"{layer}/output"]
    shapes = {f"bert/embeddings/{name}_embeddings": (7, 4) for name in ("word", "position", "token_type")}
    shapes |= {f"{name}/{v}": shape for name in dense for v, shape in (("kernel", (4, 4)), ("bias", (4,)))}
    shapes |= {f"{name}/LayerNorm/{v}": (4,) for name in norms for v in ("gamma", "beta", "beta/adam_m")}
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.random(shape, "f4") for name, shape in (shapes | (head or {})).items() if name != without
    }
    bundle(folder / "bert_model.ckpt", tensors)
    (folder / "bert_config.json").write_text(json.dumps(settings))
    (folder / "vocab.txt").write_bytes(b"\xef\xbb\xbf[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nThe\r\n")
    return folder


def test_googles_checkpoint_loads_for_pretraining(tmp_path):
    import transformers

    source = case("tensorflow/bert_tiny")
    assert tf.hf(source, tmp_path).warnings == []
    wanted = fingerprints(json.loads((source / "bert.hf.json").read_text())["tensors"])
    assert fingerprints(tf.open(tmp_path)) == wanted
    model, found = transformers.BertForPreTraining.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(found.values())
    assert fingerprints(tf.Checkpoint(model.state_dict())) == wanted
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert (
        tokenizer.convert_ids_to_tokens(range(len(tokenizer))) == (source / "vocab.txt").read_text().split()
    )
    assert tokenizer.do_lower_case


@pytest.mark.parametrize(
    ("head", "class_name"),
    [
        ({}, "BertModel"),
        ({"output_weights": (3, 4), "output_bias": (3,)}, "BertForSequenceClassification"),
        ({"cls/squad/output_weights": (2, 4), "cls/squad/output_bias": (2,)}, "BertForQuestionAnswering"),
    ],
)
def test_the_head_chooses_the_class(head, class_name, tmp_path):
    import transformers

    tf.hf(google_bert(tmp_path / "in", head) / "bert_model.ckpt", out := tmp_path / "out")
    model, found = getattr(transformers, class_name).from_pretrained(out, output_loading_info=True)
    assert (model.config.architectures, found["missing_keys"]) == ([class_name], set())
    assert json.loads((out / "tokenizer_config.json").read_text())["do_lower_case"] is False
    assert (out / "vocab.txt").read_bytes() == b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nThe\n"
    files = {"config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"}
    assert {path.name for path in out.iterdir()} == files


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": SETTINGS | {"num_hidden_layers": 2}}, "num_hidden_layers 2, but the tensors have 1"),
        ({"settings": {"hidden_size": 4}}, "lack 'num_attention_heads'"),
        (
            {"without": "bert/encoder/layer_0/output/dense/bias"},
            "missing: 'bert/encoder/layer_0/output/dense/bias'",
        ),
        ({"head": {"output_weights": (3, 4)}}, "lacks 'classifier.bias'"),
        ({"head": {"crf/transitions": (3, 3)}}, "unmatched: 'crf/transitions'"),
    ],
)
def test_what_does_not_fit_is_refused(options, cause, tmp_path):
    result = run("hf", google_bert(tmp_path / "in", **options), tmp_path / "out")
    assert (result.status, cause in result.stderr, (tmp_path / "out").exists()) == (3, True, False), (
        result.stderr
    )


def test_a_flax_model_of_transformers_loads(tmp_path):
    import transformers

    tf.hf(case("flax/hf_bert"), tmp_path, dtype="float32")
    model, found = transformers.BertModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(found.values())
    stored = tf.open(case("flax/hf_bert"))["pooler.dense.kernel"]
    assert model.pooler.dense.weight.tolist() == stored.T.cast("float32").numpy().tolist()


def test_the_names_of_a_keras_model_are_refused(tmp_path):
    tf.save({"bert.embeddings.LayerNorm.gamma:0": np.ones(4, "f4")}, tmp_path / "weights.npz")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert "TensorFlow's or Keras's" in run("hf", tmp_path / "weights.npz", tmp_path / "out").stderr
