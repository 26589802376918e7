"""Packed triangular matrices, as i-vector extractors and full-covariance GMMs hold them."""

import json
import struct

import pytest

import tensorferry as tf
from support import case, fingerprints, kaldi, run

EXTRACTOR = (
    "<IvectorExtractor> <w>  [ ]\n<w_vec>  [ 0.25 0.75 ]\n<M> 2  [\n  1 0.1 \n  2 3 ]\n [\n  4 5 \n  6 7 ]\n"
    "<SigmaInv> [\n2 \n0.1 3 ]\n[\n1 \n0 1 ]\n<IvectorOffset> 100 </IvectorExtractor> "
)


@pytest.mark.parametrize("name", ["full-gmm", "ivector-extractor", "packed-text-to-binary"])
def test_the_wild_cases(name, tmp_path):
    folder = case(f"wild/kaldi-{name}")
    expected = json.loads((folder / "case.json").read_text())
    command, source, target, *options = expected["argv"]
    result = run(command, folder / source, tmp_path / target, *options, "--verify")
    assert (result.status, result.stderr) == (0, "")
    assert fingerprints(tf.open(tmp_path / target)) == fingerprints(expected["tensors"])


@pytest.mark.parametrize("name", ["kaldi-full-gmm/final.ubm", "kaldi-ivector-extractor/final.ie"])
@pytest.mark.parametrize("through", ["m.safetensors", "m.pt", "m.txt"])
def test_binary_files_come_back_byte_for_byte(name, through, tmp_path):
    source = case(f"wild/{name}")
    tf.convert(source, tmp_path / through, verify=True)
    tf.convert(tmp_path / through, tmp_path / "back", to="kaldi")
    assert (tmp_path / "back").read_bytes() == source.read_bytes()


def test_an_extractor_changes_mode_as_kaldi_changes_it(tmp_path):
    (tmp_path / "text").write_text(EXTRACTOR)
    assert not tf.convert(tmp_path / "text", tmp_path / "binary", to="kaldi").warnings
    assert (tmp_path / "binary").read_bytes() == kaldi("ivector-extractor-copy", tmp_path / "text", "-")
    tf.convert(tmp_path / "binary", tmp_path / "ours.txt")
    assert kaldi("ivector-extractor-copy", "--binary=false", tmp_path / "ours.txt", "-") == EXTRACTOR.encode()


def test_a_full_gmm_changes_mode_as_kaldi_changes_it(tmp_path):
    diagonal = b"<DiagGMM> <WEIGHTS> [ 1 ] <MEANS_INVVARS> [\n 2 ] <INV_VARS> [\n 4 ] </DiagGMM> "
    for mode, target in (("true", "kaldi-text"), ("false", "kaldi")):
        (tmp_path / mode).write_bytes(
            kaldi("gmm-global-to-fgmm", f"--binary={mode}", "-", "-", input=diagonal)
        )
        tf.convert(tmp_path / mode, tmp_path / target, to=target)
    assert (tmp_path / "kaldi").read_bytes().endswith(b"<INV_COVARS> FP \4\1\0\0\0\0\0\x80@</FullGMM> ")
    assert b"<INV_COVARS> [\n4 ]\n" in (tmp_path / "kaldi-text").read_bytes()
    assert b"<INV_COVARS> [\n4 ]\n" in (tmp_path / "false").read_bytes()


def test_a_packed_matrix_by_itself(tmp_path):
    data = b"\0BFP " + struct.pack("<Bi3f", 4, 2, 1, 2, 3)
    (tmp_path / "covariance").write_bytes(data)
    tf.convert(tmp_path / "covariance", tmp_path / "c.txt")
    assert (tmp_path / "c.txt").read_text().rstrip() == "[\n1 \n2 3 ]"
    tf.convert(tmp_path / "c.txt", tmp_path / "c.mat")
    assert (tmp_path / "c.mat").read_bytes() == data


def test_a_triangle_with_a_value_missing_is_refused(tmp_path):
    (tmp_path / "text").write_text(EXTRACTOR.replace("0.1 3", "3"))
    result = run("inspect", tmp_path / "text")
    assert (result.status, "should be a packed" in result.stderr) == (3, True)
