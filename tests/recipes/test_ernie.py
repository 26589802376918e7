"""The ernie recipe on models built here: its options, and each fault of the scripts that it replaces."""

import json
import os
from collections import OrderedDict

import pytest
import torch

import tensorferry as tf
from support import run
from support.paddle_files import TOKENS, fluid_ernie

NO_HEADS = dict.fromkeys(
    [
        *("mask_lm_trans_fc.w_0", "mask_lm_trans_fc.b_0", "mask_lm_out_fc.b_0"),
        *("mask_lm_trans_layer_norm_scale", "mask_lm_trans_layer_norm_bias"),
        *("next_sent_fc.w_0", "next_sent_fc.b_0"),
    ]
)


def convert(source, **options):
    target = source.parent / "out"
    report = tf.recipes.ernie(source, target, force=True, **options)
    return tf.open(target), json.loads((target / "config.json").read_text()), report


def refusal(source, *options):
    result = run("ernie", source, source.parent / "out", *options)
    assert result.status == 3
    assert not (source.parent / "out").exists()
    return result.stderr


def test_the_original_flags_and_their_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fluid_ernie(tmp_path / "ERNIE_1.0_max-len-512")
    assert run("ernie").status == 0
    files = ["config.json", "pytorch_model.bin", "tokenizer_config.json", "vocab.txt"]
    assert sorted(os.listdir("ERNIE-converted")) == files
    state = torch.load("ERNIE-converted/pytorch_model.bin", weights_only=True)
    assert type(state) is OrderedDict
    assert {"bert.embeddings.LayerNorm.weight", "cls.seq_relationship.weight"} <= state.keys()
    assert all(tensor.is_contiguous() for tensor in state.values())
    config = json.loads((tmp_path / "ERNIE-converted/config.json").read_text())
    assert (config["model_type"], config["intermediate_size"], config["layer_norm_eps"]) == ("bert", 16, 1e-5)
    assert run("ernie").status == 4

    other = fluid_ernie(tmp_path / "other", layers=2)
    (other / "vocab.txt").write_text("its\nown\n")
    flags = ("--init_pretraining_params", "other/params", "--ernie_config_path", "other/ernie_config.json")
    assert run("ernie", *flags, "--output_dir", "there").status == 0
    assert (tmp_path / "there/vocab.txt").read_text() == "its\nown\n"

    (tmp_path / "ERNIE/config").mkdir(parents=True)
    (tmp_path / "ERNIE/config/vocab.txt").write_text("the\nclones\n")
    assert run("ernie", *flags, "--output_dir", "own").status == 0
    assert (tmp_path / "own/vocab.txt").read_text() == "its\nown\n"
    (other / "vocab.txt").unlink()
    assert "./ERNIE/config/vocab.txt was used" in run("ernie", *flags, "--output_dir", "clone").stderr
    assert (tmp_path / "clone/vocab.txt").read_text() == "the\nclones\n"
    assert "no vocab.txt was found" in run("ernie", other, "new").stderr


def test_any_depth_and_dtype_is_kept(tmp_path):
    weights, config, _ = convert(fluid_ernie(tmp_path / "in", layers=13, dtype="float16"))
    assert config["num_hidden_layers"] == 13
    assert weights["bert.encoder.layer.12.output.dense.weight"].dtype == "float16"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"num_hidden_layers": 12}, "num_hidden_layers is 12, but the tensors have 1"),
        ({"num_attention_heads": 3}, "must divide"),
        ({"hidden_act": None}, "hidden_act"),
        ({"hidden_act": "ReLU "}, "hidden_act"),
        ({"use_task_id": True}, "no task embedding"),
        ({"extra": {"mystery": (1,)}}, "unmatched: 'mystery'"),
        (
            {"layers": 2, "extra": {"encoder_layer_1_ffn_fc_0.b_0": None}},
            "missing: 'encoder_layer_1_ffn_fc_0.b_0'",
        ),
        ({"extra": {"mask_lm_out_fc.b_0": None}}, "missing: 'cls.predictions.bias'"),
        ({"extra": {"pooled_fc.w_0": (4, 3)}}, "wrong shape: 'pooled_fc.w_0'"),
        ({"extra": {"word_embedding": (9, 2)}}, "BERT cannot express"),
        ({"extra": {"emb_hidden_mapping": (2, 4)}}, "narrower"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, model, message):
    assert message in refusal(fluid_ernie(tmp_path / "in", **model))


def test_training_state_and_unused_tensors_are_reported(tmp_path):
    state = [
        "word_embedding_moment1_0",
        "pooled_fc.w_0_beta2_pow_acc_0",
        "@LR_DECAY_COUNTER@",
        "learning_rate_0",
    ]
    extra = {**dict.fromkeys(state, (1,)), "task_embedding": (3, 4), "mystery": (1,)}
    _, config, report = convert(fluid_ernie(tmp_path / "in", extra=extra), exclude="myst*")
    assert report.dropped.keys() == extra.keys()
    assert {report.dropped[name] for name in state} == {"training state"}
    assert "use_task_id" not in config


def test_an_untied_decoder_and_a_task_embedding_are_kept(tmp_path):
    extra = {"mask_lm_out_fc.w_0": (4, 9), "task_embedding": (3, 4)}
    source = fluid_ernie(tmp_path / "in", extra=extra, use_task_id=True)
    assert "--model-type ernie" in refusal(source, "--model-type", "bert")
    weights, config, _ = convert(source)
    assert (config["tie_word_embeddings"], config["task_type_vocab_size"]) == (False, 3)
    assert weights["cls.predictions.decoder.bias"].tobytes() == weights["cls.predictions.bias"].tobytes()
    assert "ernie.embeddings.task_type_embeddings.weight" in weights


@pytest.mark.parametrize(
    ("stem", "outputs", "architecture", "name"),
    [
        ("cls_out", 5, "ForSequenceClassification", "classifier"),
        ("cls_seq_label_out", 5, "ForTokenClassification", "classifier"),
        ("cls_mrc_out", 2, "ForQuestionAnswering", "qa_outputs"),
    ],
)
def test_fine_tuned_heads_there_and_back(tmp_path, stem, outputs, architecture, name):
    extra = {**NO_HEADS, f"{stem}_w": (4, outputs), f"{stem}_b": (outputs,)}
    weights, config, _ = convert(fluid_ernie(tmp_path / "in", extra=extra), model_type="ernie")
    assert weights[f"{name}.weight"].shape == (outputs, 4)
    assert len(config.get("id2label", "ab")) == outputs
    (tmp_path / "out").rename(tmp_path / "hf")
    report = tf.recipes.ernie(tmp_path / "hf", tmp_path / "nlp", reverse=True)
    assert "epsilon" in report.warnings[0]
    _, config, _ = convert(tmp_path / "nlp")
    assert (config["architectures"], config["layer_norm_eps"]) == (["Ernie" + architecture], 1e-12)
    assert tf.diff(tmp_path / "hf", tmp_path / "out")["equal"]


def test_choosing_a_head(tmp_path):
    source = fluid_ernie(tmp_path / "in")
    assert "needs classifier.*" in refusal(source, "--head", "token-classification")
    _, config, report = convert(source, head="masked-lm", layer_norm_eps=1e-6)
    assert (config["architectures"], config["layer_norm_eps"]) == (["BertForMaskedLM"], 1e-6)
    assert sorted(report.dropped) == [
        "next_sent_fc.b_0",
        "next_sent_fc.w_0",
        "pooled_fc.b_0",
        "pooled_fc.w_0",
    ]


@pytest.mark.parametrize(("prefix", "eps"), [("ernie.", 1e-12), ("ernie_gram.", 1e-5), ("electra.", 1e-5)])
def test_paddlenlp_relatives_under_any_file_name(tmp_path, prefix, eps):
    mapped = tf.Map.load("ernie-fluid").apply(tf.open(fluid_ernie(tmp_path / "fluid", extra=NO_HEADS)))
    state = tf.Map.load("ernie-paddlenlp").inverse().apply(mapped)
    (tmp_path / "in").mkdir()
    tf.save(
        {name.replace("ernie.", prefix): t for name, t in state.items()}, tmp_path / "in/download.pdparams"
    )
    encoder = {"init_class": "ErnieModel", "num_attention_heads": 2}
    (tmp_path / "in/model_config.json").write_text(json.dumps({"init_args": [encoder]}))
    weights, config, report = convert(tmp_path / "in")
    assert tf.diff(weights, mapped)["equal"]
    assert (config["layer_norm_eps"], config["hidden_act"], config["num_attention_heads"]) == (eps, "gelu", 2)
    assert "no vocab.txt" in report.warnings[0]


AWKWARD = [*TOKENS[:4], " ", "\u3000", "a\u2028b", "\x85", "[UNK]"]
NUMBERED = [f"{token}\t{number}" for number, token in enumerate(AWKWARD)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(AWKWARD),
        "\ufeff" + "\r\n".join(AWKWARD) + "\r\n\r\n",
        "\ufeff" + "\r\n\r\n".join(NUMBERED),
        "\n".join(reversed(NUMBERED)) + "\n",
        "  \n".join(NUMBERED),
    ],
)
def test_every_token_keeps_its_id(tmp_path, text):
    (tmp_path / "words").write_bytes(text.encode())
    convert(fluid_ernie(tmp_path / "in"), vocab=tmp_path / "words")
    assert (tmp_path / "out/vocab.txt").read_bytes().decode() == "\n".join(AWKWARD) + "\n"


@pytest.mark.parametrize(("text", "line"), [("a\t0\nb\t0\n", 2), ("a\n" * 10, 10), ("", 1)])
def test_a_bad_vocabulary_leaves_nothing_behind(tmp_path, text, line):
    source = fluid_ernie(tmp_path / "in")
    (source / "vocab.txt").write_text(text)
    assert f"vocab.txt, line {line}" in refusal(source)


def test_the_source_folder_is_never_the_target(tmp_path):
    source = fluid_ernie(tmp_path / "in")
    assert run("ernie", source, source, "--force").status == 2
    assert sorted(os.listdir(source)) == ["ernie_config.json", "params", "vocab.txt"]


def test_it_says_what_is_missing_or_the_wrong_way_round(tmp_path):
    source = fluid_ernie(tmp_path / "in")
    assert "--reverse takes" in refusal(source, "--reverse")
    tf.recipes.ernie(source, tmp_path / "hf")
    assert "--reverse converts" in refusal(tmp_path / "hf")
    (source / "ernie_config.json").unlink()
    assert "pass --config" in refusal(source)
    assert run("ernie", source).status == 2
