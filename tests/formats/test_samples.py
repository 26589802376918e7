"""Every sample against the hashes that the real tools gave for it."""

import json
import re

import pytest

from support import run, sample, sample_names

UNREADABLE = {"torch7/real/demos_face_ascii_a.net": "private layout"}
# The real tool refuses these, so there are no hashes; we read them, as this format with this many tensors.
NO_REFERENCE = {
    "torch7/real/not_torch7_pytorch_tar.t7": ("torch", 26),
    "pdnn/maxout_export.nnet.txt": ("kaldi-text", 6),
    "pdnn/relu_export.nnet.txt": ("kaldi-text", 6),
}
NAMES_NOT_STORED = ("paddle/v1_combined_nameless", "paddle/v1_selected_rows", "paddle/v3_single.pdtensor")


def rows(tensors, *keys):
    return [tuple(str(tensor.get(key)) for key in keys) for tensor in tensors]


@pytest.mark.parametrize("name", sample_names("**/*.expected.json", ".expected.json"))
def test_sample(name):
    expected = json.loads(sample(name + ".expected.json").read_text()).get("tensors", [])
    result = run("inspect", sample(name), "--json", "--hash")
    if name in UNREADABLE:
        assert result.status == 3
        assert UNREADABLE[name] in result.stderr
        return
    assert result.status == 0, result.stderr
    found = result.json()["tensors"]
    if name in NO_REFERENCE:
        assert (result.json()["format"], len(found)) == NO_REFERENCE[name]
    elif result.json()["format"].startswith("kaldi") or name in NAMES_NOT_STORED:
        # The transition model is part of a network's description, not one of its tensors.
        expected = [tensor for tensor in expected if not tensor["name"].startswith("transition_model.")]
        assert rows(found, "dtype", "shape", "sha256") == rows(expected, "dtype", "shape", "sha256")
    else:
        found = [{**tensor, "name": re.sub(r"#\d+$", "", tensor["name"])} for tensor in found]
        keys = ("name", "dtype", "shape", "sha256", "scale", "zero_point", "axis")
        assert sorted(rows(found, *keys)) == sorted(rows(expected, *keys))
