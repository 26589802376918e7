"""Computed tensors are the same bytes with any kernels, threads and way of reading."""

import os
from unittest.mock import Mock

import numpy as np
import pytest

import tensorferry as tf
from support import gguf, python, quantized
from support.lora import factors, save_adapter, save_base
from tensorferry import _core
from tensorferry.tensors import codes
from tensorferry.tensors.tensor import view_of

SCRIPT = """
import os, sys, tensorferry as tf
from tensorferry import _core
os.chdir(sys.argv[1])
threads, out = int(sys.argv[2]), "out.safetensors"
def show(function, *sources, **options):
    function(*sources, out, force=True, threads=threads, **options)
    print([tensor.sha256() for tensor in tf.open(out).values()])
for source in sys.argv[3:]:
    for dtype in ("float32", "bfloat16", "float16"):
        show(tf.convert, source, dtype=dtype, allow_overflow=True)
for adapter in ("lora", "dora"):
    show(tf.convert, "base", lora=adapter)
show(tf.average, ["base", "other"], weights=[0.3, 0.9])
print(_core.simd(), file=sys.stderr)
"""


def test_kernels_and_threads_do_not_change_a_bit(tmp_path):
    rng = np.random.default_rng(0)
    sources = [scheme(rng, 264, 1056).save(tmp_path / scheme.__name__) for scheme in quantized.SCHEMES]
    sources.append(
        gguf.write(tmp_path / "all.gguf", {kind: gguf.Blocks(kind, (9, 768)) for kind in gguf.DECODED})
    )
    shapes = {"tall": (1001, 301), "wide": (7, 40013), "tiny": (3, 5)}
    for name in ("base", "other"):
        save_base(
            tmp_path / name,
            {f"{key}.weight": rng.normal(size=size).astype("f4") for key, size in shapes.items()},
        )
    adapter = {
        name: value for key, size in shapes.items() for name, value in factors(rng, key, *size, 9).items()
    }
    save_adapter(tmp_path / "lora", adapter, r=9)
    lengths = {f"{key}.lora_magnitude_vector": np.ones(size[0], "f4") for key, size in shapes.items()}
    save_adapter(tmp_path / "dora", adapter | lengths, r=9, use_dora=True)

    reference = {**os.environ, "TENSORFERRY_SIMD": "portable", "TENSORFERRY_IO": "read"}
    slow, fast = python(SCRIPT, tmp_path, 1, *sources, env=reference), python(SCRIPT, tmp_path, 5, *sources)
    assert (slow.stderr, fast.returncode) == ("portable\n", 0)
    assert slow.stdout == fast.stdout
    assert len(set(fast.stdout.splitlines())) == 3 * len(sources) + 3


@pytest.mark.parametrize("axis", [None, 0, 1], ids=["LoRA", "DoRA by row", "DoRA by column"])
def test_columns_of_an_update_do_not_read_its_factor_again_for_each_row(axis):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(64, 4)).astype("f4"), rng.normal(size=(4, 8000)).astype("f4")
    reader = Mock(read=Mock(side_effect=lambda offset, size: right.tobytes()[offset : offset + size]))
    counted = _core.View(_core.Span.remote(reader, right.nbytes, "right"), "float32", right.shape)
    update = _core.matrix_product(view_of(tf.Tensor.from_array(left)), counted)
    expected = left @ right
    if axis is not None:
        lengths = view_of(tf.Tensor.full([expected.shape[axis]], 1, "float32"))
        update = _core.scale_to_lengths(update, lengths, axis)
        expected /= np.linalg.norm(expected, axis=1 - axis, keepdims=True)
    tf.Tensor(update)[:, 5:105].numpy()  # This measures the lengths.

    reader.read.reset_mock()
    part = tf.Tensor(update)[:, 200:300].T.numpy()
    assert sum(call.args[1] for call in reader.read.mock_calls) < right.nbytes
    np.testing.assert_allclose(part, expected[:, 200:300].T, atol=1e-5)
    assert part.tobytes() == tf.Tensor(update).numpy()[:, 200:300].T.tobytes()


def test_the_checksum_of_a_table_of_levels_is_checked(tmp_path):
    np.savez(path := tmp_path / "in.npz", levels=np.float32([1.5, 2.5]))
    path.write_bytes(path.read_bytes().replace(np.float32(2.5).tobytes(), np.float32(3.5).tobytes()))
    one = tf.Tensor.full([1, 1], 1, "uint8")
    with pytest.raises(tf.InputError, match="CRC"):
        codes.scale(one, one, (1, 1), levels=tf.open(path)["levels"]).tobytes()
