"""Lazy operations against NumPy, and casts against PyTorch."""

import math

import numpy as np
import pytest
import torch

import tensorferry as tf

DTYPES = ["uint8", "int16", "float32", "float64", "complex128"]


def random_array(random, shape, dtype):
    return np.frombuffer(bytearray(random.bytes(math.prod(shape) * np.dtype(dtype).itemsize)), dtype).reshape(
        shape
    )


def random_step(random, lazy, array):
    axis = int(random.integers(array.ndim))
    choice = random.integers(5)
    if choice == 0:
        axes = random.permutation(array.ndim).tolist()
        return lazy.permute(axes), array.transpose(axes)
    if choice == 1:
        return lazy.flip(axis), np.flip(array, axis)
    if choice == 2:
        index = (slice(None),) * axis + (
            slice(int(random.integers(3)), None, int(random.choice([1, 1, 2, 3]))),
        )
        return lazy[index], array[index]
    if choice == 3:
        return tf.concat([lazy, lazy.flip(0)], axis), np.concatenate([array, array[::-1]], axis)
    shape = random.permutation(array.shape).tolist()
    return lazy.reshape(shape), array.reshape(shape)


@pytest.mark.parametrize("seed", range(150))
def test_chains_of_operations(seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 5))
    array = random_array(
        random, random.integers(1, [0, 300, 150, 20, 9][rank], rank).tolist(), random.choice(DTYPES)
    )
    lazy = tf.Tensor.from_array(array)
    for _ in range(random.integers(1, 6)):
        lazy, array = random_step(random, lazy, array)
        assert lazy.shape == array.shape
    assert lazy.tobytes() == array.tobytes()


@pytest.mark.parametrize("threads", [1, 32])
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((2050, 1100), (1, 0), "float32"),
        ((700, 9001), (1, 0), "float32"),
        ((3000, 3001), (1, 0), "uint8"),
        ((400_000, 3), (1, 0), "float64"),
        ((3, 400_000), (1, 0), "int16"),
        ((40, 130, 300), (2, 0, 1), "float32"),
        ((3, 700, 600), (0, 2, 1), "complex128"),
    ],
)
def test_transposes_that_take_many_pieces(shape, axes, dtype, threads, tmp_path):
    array = random_array(np.random.default_rng(0), shape, dtype)
    np.save(tmp_path / "in.npy", array)
    lazy = tf.open(tmp_path / "in.npy")[""].permute(axes)
    tf.save(
        {"whole": lazy, "thin": lazy[1:3], "joined": tf.concat([lazy, lazy], -1)},
        tmp_path / "out.npz",
        threads=threads,
    )
    written, expected = np.load(tmp_path / "out.npz"), array.transpose(axes)  # NumPy checks the CRCs.
    assert written["whole"].tobytes() == expected.tobytes()
    assert written["thin"].tobytes() == expected[1:3].tobytes()
    assert written["joined"].tobytes() == np.concatenate([expected, expected], -1).tobytes()


def assert_same_floats(ours, theirs):
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert (
        tf.Tensor.from_array(ours[~ours.isnan()]).tobytes()
        == tf.Tensor.from_array(theirs[~theirs.isnan()]).tobytes()
    )


def patterns(dtype):
    if dtype.itemsize <= 2:
        return (
            torch.arange(256**dtype.itemsize)
            .to(torch.int16 if dtype.itemsize == 2 else torch.uint8)
            .view(dtype)
        )
    bits = torch.randint(-(2**31), 2**31, (200_000,), generator=torch.Generator().manual_seed(0)).int()
    ties = [bits & ~0xFFFF | 0x8000, bits & ~0x1FFF | 0x1000]
    return torch.cat([bits, *ties]).view(torch.float32).to(dtype)


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8 = [
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]


@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize("source", FLOATS + FLOAT8, ids=str)
def test_casts_equal_pytorch(source, target):
    values = patterns(source)
    assert_same_floats(
        tf.Tensor.from_array(values).cast(target, allow_overflow=True).torch(), values.to(target)
    )


def test_float64_is_rounded_once():
    values = np.random.default_rng(0).standard_normal(50_000) * 10.0 ** np.linspace(-45, 4, 50_000)
    values[0] = 1 + 2**-11 + 2**-40  # Rounded to float32 first, this would be a tie, and go down.
    for dtype in (np.float16, np.float32):
        assert tf.Tensor.from_array(values).cast(dtype).tobytes() == values.astype(dtype).tobytes()


def test_overflow_is_an_error_unless_allowed(tmp_path):
    state = {"w": np.array([1, 65520, np.inf, 1e-10] * 9, np.float32), "steps": np.array([70000])}
    with pytest.raises(tf.InputError, match=r"tensor 'w'.*too large for float16.*--allow-overflow"):
        tf.save(state, tmp_path / "half.npz", dtype="float16")
    assert not list(tmp_path.iterdir())
    report = tf.save(state, tmp_path / "half.npz", dtype="float16", allow_overflow=True)
    assert [warning.split("made ")[1] for warning in report.warnings] == [
        "finite values infinite: 9",
        "tiny values zero: 9",
    ]
    assert np.load(tmp_path / "half.npz")["steps"].tolist() == [70000]


def test_integer_casts_are_checked():
    lazy = tf.Tensor.from_array(np.array([-128, 127, 300]))
    assert lazy[:2].cast("int8").numpy().tolist() == [-128, 127]
    for dtype in ("int8", "uint16"):
        with pytest.raises(tf.InputError, match=f"does not fit {dtype}"):
            lazy.cast(dtype).numpy()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arithmetic(dtype):
    values = torch.linspace(-3, 3, 1001).to(dtype)
    assert torch.equal(tf.Tensor.from_array(values).scale(0.3).add(0.25).torch(), values * 0.3 + 0.25)
    assert torch.equal(tf.Tensor.full((2, 3), 0.1, dtype).torch(), torch.full((2, 3), 0.1, dtype=dtype))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda t: t.reshape(4, -1), r"shape \[4, -1\]"),
        (lambda t: t.permute(0, 0), "cannot permute"),
        (lambda t: t.flip(2), "no axis 2"),
        (lambda t: t.narrow(1, 2, 2), "cannot take 2 elements"),
        (lambda t: tf.concat([t, t.T]), "cannot concatenate"),
        (lambda t: t.view("int8"), "sizes differ"),
        (lambda t: t.cast("int32"), "cannot cast"),
    ],
)
def test_impossible_operations_fail_at_once(operation, message):
    with pytest.raises(tf.InputError, match=message):
        operation(tf.Tensor.full((2, 3), 0))


@pytest.mark.slow
@pytest.mark.parametrize("target", [torch.float16, torch.bfloat16], ids=str)
def test_every_float32_casts_as_in_pytorch(target):
    for start in range(-(2**31), 2**31, 2**24):
        values = torch.arange(start, start + 2**24).int().view(torch.float32)
        ours, theirs = (
            tf.Tensor.from_array(values).cast(target, allow_overflow=True).torch(),
            values.to(target),
        )
        assert ((ours.view(torch.int16) == theirs.view(torch.int16)) | (ours.isnan() & theirs.isnan())).all()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**63, "uint64"), (2**64 - 1, "uint64"), (-128, "int8"), (2, "bool"), (1 - 2j, "complex64")],
)
def test_full_takes_every_value_of_its_dtype(value, dtype):
    assert tf.Tensor.full([2], value, dtype).numpy().tolist() == np.full(2, value, dtype).tolist()


@pytest.mark.parametrize(
    ("value", "dtype"), [(2**64, "uint64"), (-1, "uint8"), (float("nan"), "int32"), ("1", "float32")]
)
def test_full_refuses_a_value_that_its_dtype_cannot_hold(value, dtype):
    with pytest.raises(tf.InputError, match="cannot hold"):
        tf.Tensor.full([2], value, dtype)


def test_numpy_integers_serve_as_indices_sizes_and_axes():
    array, one = np.arange(6).reshape(2, 3), np.int64(1)
    tensor = tf.Tensor.from_array(array)
    assert tensor[one, one:].numpy().tolist() == [4, 5]
    assert tensor.reshape(np.int32(3), -1).flip(one).narrow(one, one, one).numpy().tolist() == [[0], [2], [4]]
    for misuse in (
        lambda: tensor[1.0],
        lambda: tensor[::0],
        lambda: tensor.reshape(1.5),
        lambda: tensor.narrow(0, 0.5, 1),
        lambda: tensor.scale("2"),
    ):
        with pytest.raises(tf.UsageError):
            misuse()
