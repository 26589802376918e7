"""`--like` casts as `--dtype` does, and says what that loses."""

import pytest
import torch

import tensorferry as tf


def test_a_templates_dtype_overflows_only_on_request(tmp_path):
    tf.save({"w": torch.ones(2).half(), "mask": torch.ones(2).bool()}, tmp_path / "half.pt")
    state = {"w": torch.tensor([1e-10, 1e6]), "mask": torch.ones(2)}
    with pytest.raises(tf.InputError, match="--allow-overflow"):
        tf.save(state, tmp_path / "a.pt", like=tmp_path / "half.pt")
    report = tf.save(state, tmp_path / "a.pt", like=tmp_path / "half.pt", allow_overflow=True, verify=True)
    assert torch.equal(torch.load(tmp_path / "a.pt")["w"], state["w"].half())
    assert report.warnings == [
        "these keep their dtype, since the template's is of another kind: 'mask'",
        "the cast to float16 made finite values infinite: 1",
        "the cast to float16 made tiny values zero: 1",
    ]
