"""Kaldi's own files through every round trip, and real Kaldi on what we write."""

import pytest

import tensorferry as tf
from support import fingerprints, kaldi, sample, sample_names

MODELS = [
    name
    for name in sample_names("kaldi/*.expected.json", ".expected.json")
    if not name.endswith((".ark", ".ark.txt", ".scp", ".gz"))
]
STATISTICS = ("stats_mean", "stats_var", "value_avg", "deriv_avg", "oderiv_rms", "self_repair_prob")


def copy_tool(checkpoint):
    network = checkpoint.network
    if network is None:
        return "copy-matrix" if checkpoint[""].ndim == 2 else "copy-vector"
    tools = {"nnet1": "nnet-copy", "nnet3": "nnet3-copy", "kaldi-object": "copy-transition-model"}
    return {
        **tools,
        **({"nnet2": "nnet-am-copy", "nnet3": "nnet3-am-copy"} if "suffix" in network else {}),
    }.get(network["kind"], "raw-nnet-copy")


@pytest.mark.parametrize("by_way_of", ["model.pt", "model.safetensors", "model.txt"])
@pytest.mark.parametrize("name", MODELS)
def test_round_trip(name, by_way_of, tmp_path):
    original = tf.open(sample(name))
    tf.convert(sample(name), tmp_path / by_way_of, verify=True)
    tf.convert(tmp_path / by_way_of, tmp_path / "back", to=original.format, verify=True)
    # Text does not record that a matrix was double.
    narrowed = by_way_of == "model.txt" and any(tensor.dtype == "float64" for tensor in original.values())
    if by_way_of == "model.txt" and name == "kaldi/matrix_empty.mat":  # nor whether `[ ]` is a matrix
        assert tf.open(tmp_path / "back")[""].size == 0
    elif narrowed:
        assert tf.diff(sample(name), tmp_path / "back", rtol=1e-7)["equal"]
    elif original.format == "kaldi" and not (by_way_of == "model.txt" and "nnet2" in name):
        assert (tmp_path / "back").read_bytes() == sample(name).read_bytes()
    else:
        assert fingerprints(tf.open(tmp_path / "back")) == fingerprints(original)


@pytest.mark.parametrize("to", ["kaldi", "kaldi-text"])
@pytest.mark.parametrize("name", MODELS)
def test_kaldi_reads_ours_as_it_reads_the_original(name, to, tmp_path):
    original = sample(name)
    checkpoint = tf.open(original)
    if checkpoint.format == "kaldi-text":  # Kaldi insists on the final newline.
        original = tmp_path / "original"
        original.write_bytes(sample(name).read_bytes() + b"\n")
    tf.convert(sample(name), tmp_path / "ours", to=to)
    tool = copy_tool(checkpoint)
    ours, theirs = kaldi(tool, tmp_path / "ours", "-"), kaldi(tool, original, "-")
    if to == checkpoint.format == "kaldi" or tool not in ("nnet3-copy", "nnet3-am-copy"):
        assert ours == theirs
        return
    # Kaldi reads nnet3's statistics as doubles and rescales them, so their last bits depend on the mode.
    (tmp_path / "a").write_bytes(ours)
    (tmp_path / "b").write_bytes(theirs)
    assert tf.open(tmp_path / "a").network == tf.open(tmp_path / "b").network
    for entry in tf.diff(tmp_path / "a", tmp_path / "b")["different"]:
        assert entry["name"].rpartition(".")[2] in STATISTICS
    assert tf.diff(tmp_path / "a", tmp_path / "b", rtol=1e-5, atol=1e-6)["equal"]


@pytest.mark.parametrize("to", ["ark", "ark-text"])
@pytest.mark.parametrize(
    "name", ["feats.ark", "feats_cm.ark", "feats_cm2.ark", "feats_cm3.ark", "feats.ark.txt"]
)
def test_kaldi_reads_our_archives(name, to, tmp_path):
    source = sample(f"kaldi/{name}")
    tf.convert(source, tmp_path / "ours", to=to)
    assert kaldi("copy-feats", f"ark:{tmp_path / 'ours'}", "ark:-") == kaldi(
        "copy-feats", f"ark:{source}", "ark:-"
    )
