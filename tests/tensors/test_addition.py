import pytest
import torch

import tensorferry as tf

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.parametrize("second", DTYPES)
@pytest.mark.parametrize("shapes", [((37, 29), (37, 29)), ((5, 1, 7), (3, 1)), ((0, 3), (3,))])
def test_lazy_tensors_add_as_pytorchs_do(first, second, shapes):
    torch.manual_seed(0)
    a, b = torch.randn(shapes[0]).to(first), torch.randn(shapes[1]).to(second)
    found = (tf.Tensor.from_array(a) + tf.Tensor.from_array(b)).torch()
    assert found.dtype == (a + b).dtype
    assert torch.equal(found, a + b)


def test_sums_combine_with_other_operations():
    a = torch.randn(6, 6)
    lazy = tf.Tensor.from_array(a)
    assert torch.equal(
        sum([lazy, lazy.T.scale(0.3), 2]).add(lazy)[1:].T.torch(), (a + a.T * 0.3 + 2 + a)[1:].T
    )


def test_what_cannot_be_added():
    with pytest.raises(tf.InputError, match="shapes"):
        tf.Tensor.full([2, 3], 1) + tf.Tensor.full([2], 1)
    with pytest.raises(tf.InputError, match="int32"):
        tf.Tensor.full([2], 1) + tf.Tensor.full([2], 1, "int32")


def test_arrays_are_added_like_lazy_tensors():
    a, b = torch.randn(2, 3), torch.randn(3)
    lazy = tf.Tensor.from_array(a)
    assert torch.equal(lazy.add(b).add(b.numpy()).add(b[0]).torch(), a + b + b + b[0])
    for wrong in (b, "2", 10**400):
        with pytest.raises(tf.UsageError, match="takes a number"):
            lazy.scale(wrong)
