"""Numbers to and from text, and the same bytes from every kernel, thread count and way of reading."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

import tensorferry as tf
from support import spawn


def parse(words, path, separator=" "):
    path.write_text(f" [ {separator.join(words)} ]\n")
    return tf.load(path, "numpy", from_="kaldi-text").ravel()


def finite_floats(count, seed=0):
    values = np.random.default_rng(seed).integers(0, 2**32, count, dtype=np.uint32).view(np.float32)
    return values[np.isfinite(values)]


def test_printing_is_shortest_and_reads_back(tmp_path):
    powers = (2.0 ** np.arange(-149, 128)).astype(np.float32)
    values = np.concatenate(
        [finite_floats(20_000), powers, np.float32([0, -0.0, 1, 100, 1e-4, 1e-5, 123456792, 1e9])]
    )
    tf.save(values, tmp_path / "v.txt")
    words = (tmp_path / "v.txt").read_text().split()[1:-1]
    assert [Decimal(word) for word in words] == [
        Decimal(np.format_float_scientific(value)) for value in values
    ]
    assert words[-8:] == ["0", "-0", "1", "100", "0.0001", "1e-05", "123456790", "1e+09"]
    assert tf.load(tmp_path / "v.txt", "numpy").tobytes() == values.tobytes()


@pytest.mark.parametrize("style", ["%.9g", "%.18e", "%+.12E", "%24.17g", "%.60f"])
def test_any_spelling_reads_back(style, tmp_path):
    values = finite_floats(5000)
    assert parse([style % value for value in values.tolist()], tmp_path / "v").tobytes() == values.tobytes()


@pytest.mark.parametrize("digits", [13, 15, 19, 40])
def test_numbers_beside_a_midpoint_round_correctly(digits, tmp_path):
    """By way of float64, these would land on the midpoint and then round to even."""
    low = np.abs(finite_floats(3000, seed=digits))
    low = low[(low > 1e-30) & (low < 1e30)]
    high = np.nextafter(low, np.float32(np.inf))
    with localcontext() as exact:
        exact.prec = 200
        midpoints = [(Decimal(a) + Decimal(b)) / 2 for a, b in zip(low.tolist(), high.tolist(), strict=True)]
        exact.prec = digits
        below, above = [m.next_minus() for m in midpoints], [m.next_plus() for m in midpoints]
    assert parse([f"{n:e}" for n in below], tmp_path / "v").tobytes() == low.tobytes()
    assert parse([f"{n:e}" for n in above], tmp_path / "v").tobytes() == high.tobytes()


def test_odd_spellings(tmp_path):
    spellings = {
        "3.": 3,
        ".5": 0.5,
        "-.5": -0.5,
        "+1": 1,
        "1E2": 100,
        "1e-50": 0,
        "-inf": -np.inf,
        "Infinity": np.inf,
    }
    spellings |= {"16777217": 16777216, "1e-45": 1e-45, "0e999": 0, "1e-99999999999999999999": 0, "007": 7}
    assert (
        parse(list(spellings) * 20, tmp_path / "v", "\t").tolist()
        == np.float32(list(spellings.values()) * 20).tolist()
    )


@pytest.mark.parametrize(
    "word", ["1e39", "1-2", "0x10", "1,5", "1.#INF", "--1", "1e", "1.2.3", "-", "1e+5x", "½"]
)
def test_a_bad_number_is_named_with_its_line(word, tmp_path):
    with pytest.raises(tf.InputError, match=r"line 501 .* is not a number"):
        parse(["0.25"] * 500 + [word] + ["0.25"] * 500, tmp_path / "v", "\n")


def test_a_large_matrix_is_indexed_across_blocks(tmp_path):
    matrix = np.random.default_rng(0).standard_normal((700, 901), np.float32)
    tf.save(matrix, tmp_path / "m.txt")
    lazy = tf.open(tmp_path / "m.txt")[""]
    assert lazy.T.tobytes() == matrix.T.tobytes()
    assert lazy[333:, 17].tobytes() == matrix[333:, 17].tobytes()
    lines = (tmp_path / "m.txt").read_text().split("\n")
    lines[600] += " 1"
    (tmp_path / "ragged.txt").write_text("\n".join(lines))
    with pytest.raises(tf.InputError, match="different lengths"):
        tf.open(tmp_path / "ragged.txt")


def test_the_bytes_do_not_depend_on_how_they_are_computed(tmp_path):
    values = np.concatenate(
        [finite_floats(300_000), np.random.default_rng(1).standard_normal(300_000, np.float32)]
    )
    matrix = np.asfortranarray(values[: 770 * 770].reshape(770, 770))
    np.savez(
        tmp_path / "in.npz",
        f=matrix,
        d=matrix.astype("f8") * (1 + 2**-30),
        h=matrix.view("u4").astype("u2").view("f2"),
    )
    steps = [
        ("in.npz", "out.ark.txt"),
        ("out.ark.txt", "parsed.pt", "--exclude", "d"),
        ("in.npz", "brain.pt", "--dtype", "bfloat16", "--allow-overflow"),
    ]
    outputs = []
    ways = [(1, {"TENSORFERRY_SIMD": "portable", "TENSORFERRY_IO": "read"}), (5, {})]
    if tf._core.simd() == "avx512":
        ways.append((2, {"TENSORFERRY_SIMD": "avx2"}))
    for threads, env in ways:
        for step in steps:
            result = spawn("convert", *step, "--force", "--threads", threads, env=env, cwd=tmp_path)
            assert result.returncode == 0, result.stderr
        outputs.append([(tmp_path / step[1]).read_bytes() for step in steps])
    assert all(output == outputs[0] for output in outputs[1:])


def test_the_environment_chooses_the_kernels():
    assert b'"simd": "portable"' in spawn("info", "--json", env={"TENSORFERRY_SIMD": "portable"}).stdout
    assert spawn("info", env={"TENSORFERRY_SIMD": "mmx"}).returncode == 2
