import struct

import numpy as np
import pytest

import tensorferry as tf
from support import wire
from tensorferry import _core
from tensorferry.containers.protobuf import Message, repeated_numbers


def parse(data):
    return Message(_core.Span.copy(data))


def test_fields_are_read_by_number():
    found = parse(
        wire.message({1: [7, -2], 2: ["a", "größe"], 3: [{1: 5}, {2: "x"}], 4: b"\x01\x02", 900: 1.5})
    )
    assert (found.integer(1), found.integers(1)) == (-2, [7, -2])
    assert (found.text(2), found.texts(2)) == ("größe", ["a", "größe"])
    assert [inner.integer(1) for inner in found.messages(3)] == [5, 0]
    assert (found.message(3).integer(1), found.message(3).text(2)) == (5, "x")  # Repeats of a message merge.
    assert (found.span(4).read(), found.packed(900).read()) == (b"\x01\x02", struct.pack("<f", 1.5))
    assert (found.has(5), found.integer(5), found.text(5), found.span(5).size) == (False, 0, "", 0)


def test_repeated_numbers_may_be_packed_unpacked_or_both():
    found = parse(wire.message({1: [1, wire.varints([300, -4]), 5], 2: [0.5, struct.pack("<2f", 1, 2)]}))
    assert found.integers(1) == [1, 300, -4, 5]
    assert repeated_numbers(found, 1, "int16", varints=True).read() == struct.pack("<4h", 1, 300, -4, 5)
    assert repeated_numbers(found, 2, "float32", varints=False).read() == struct.pack("<3f", 0.5, 1, 2)


def test_a_long_run_of_varints_is_decoded_from_any_position():
    rng = np.random.default_rng(0)
    values = rng.integers(-(2**63), 2**63, 20_000) >> rng.integers(0, 64, 20_000)
    decoded = _core.decode_varints(_core.Span.copy(wire.varints(values)), 8)
    assert decoded.read() == values.tobytes()
    for start in range(0, len(values), 7):
        assert decoded.read(8 * start, 64) == values[start : start + 8].tobytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x0a\x05ab", "cut off"),
        (b"\x08" + b"\xff" * 11, "longer than ten bytes"),
        (b"\0\0", "no protobuf field has the number 0"),
        (b"\x0b", "wire type 3"),
        (b"\x08\x01", "field 1 is a number"),
        (b"\x0a\x02\x0a\x02\x10\x01", "runs past the end of its message"),
    ],
)
def test_damage_is_named(data, cause):
    with pytest.raises(tf.InputError, match=cause):
        parse(data).message(1)
