"""Whole modules that version 0.1.0 built and `torch.save` stored still load, and compute the same.

Each was saved after a forward pass, so with whatever it had cached. Its second run is of another length.
"""

import gzip
import io
import pkgutil

import pytest
import torch

from support import ROOT

FOLDER = ROOT / "tests" / "data" / "version1" / "modules"
NAMES = sorted(path.name.removesuffix(".pt.gz") for path in FOLDER.glob("*.pt.gz"))


def load(name):
    data = gzip.decompress((FOLDER / f"{name}.pt.gz").read_bytes())
    return torch.load(io.BytesIO(data), weights_only=False)


def test_every_family_is_pinned():
    assert {name.split("-")[0] for name in NAMES} == {"nnet1", "nnet2", "nnet3", "fsmn", "pdnn", "torch7"}


@pytest.mark.parametrize("name", NAMES)
def test_saved_module_runs(name):
    saved = load(name)
    for inputs, expected in saved["runs"]:
        torch.testing.assert_close(saved["module"](*inputs), expected, atol=1e-5, rtol=0)


def test_every_class_and_function_that_a_saved_module_can_name_exists():
    for path in (FOLDER / "paths.txt").read_text().split():
        assert callable(pkgutil.resolve_name(path)), path
