"""TensorFlow's files, written without TensorFlow."""

import numpy as np

from support import wire

CODES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int8": 6, "int64": 9, "bool": 10, "float16": 19}
CODES |= {"complex64": 8, "bfloat16": 14, "uint64": 23}
# Starts and lengths in the form that keys use, copied from keys that TensorFlow wrote.
_ORDERED = {-1: b"\x7f", 67: b"\xc0\x43", 8500: b"\xe0\x21\x34"} | {n: bytes([0x80 + n]) for n in range(64)}


def shape(sizes):
    return {2: [{1: size} for size in sizes]}


def box(extents):
    return {1: [{1: start} | ({} if length == -1 else {2: length}) for start, length in extents]}


def cut(array, extents):
    return array[tuple(slice(start, None if length == -1 else start + length) for start, length in extents)]


def bundle(prefix, tensors, *, slices=None, shards=1, compressed=False, big_endian=False):
    """A tensor is an array or a list of bytes. `slices` gives the boxes that some are stored in."""
    files = [bytearray() for _ in range(shards)]
    entries = {b"": wire.message({1: shards} | ({2: 1} if big_endian else {}) | {3: {1: 1}})}

    def store(key, code, sizes, data, covered):
        shard = len(entries) % shards
        place = {3: shard, 4: len(files[shard]), 5: len(data), 6: np.uint32(wire.masked_crc(covered))}
        entries[key] = wire.message({1: code, 2: shape(sizes), **place})
        files[shard] += data

    def store_array(key, array):
        data = (array.byteswap() if big_endian else array).tobytes()
        store(key, CODES[array.dtype.name], array.shape, data, data)

    for name, value in tensors.items():
        if isinstance(value, list):
            lengths = np.array([len(text) for text in value], "<u4")
            rest = wire.masked_crc(lengths.tobytes()).to_bytes(4, "little") + b"".join(value)
            store(name.encode(), 7, [len(value)], wire.varints(lengths) + rest, lengths.tobytes() + rest)
        elif name in (slices or {}):
            whole = {1: CODES[value.dtype.name], 2: shape(value.shape), 7: list(map(box, slices[name]))}
            entries[name.encode()] = wire.message(whole)
            for extents in slices[name]:
                numbers = b"".join(_ORDERED[number] for extent in extents for number in extent)
                store_array(b"\0%s\0\x01\x01%c%s" % (name.encode(), value.ndim, numbers), cut(value, extents))
        else:
            store_array(name.encode(), value)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.with_name(f"{prefix.name}.index").write_bytes(wire.table(entries, compressed=compressed))
    for number, data in enumerate(files):
        prefix.with_name(f"{prefix.name}.data-{number:05}-of-{shards:05}").write_bytes(data)
    return prefix


def node(name, operation, inputs=(), **attributes):
    return {
        1: name,
        2: operation,
        3: list(inputs),
        5: [{1: key, 2: value} for key, value in attributes.items()],
    }


def constant(name, array, values=None):
    """`values` are the TensorProto's fields to write in place of the array's bytes."""
    content = {4: array.tobytes()} if values is None else values
    return node(name, "Const", value={8: {1: CODES[array.dtype.name], 2: shape(array.shape), **content}})


def write(folder):
    rng = np.random.default_rng(0)
    tensors = {"dense/kernel": rng.normal(size=(30, 20)).astype("f4"), "global_step": np.array(7)}
    return bundle(folder / "model.ckpt-7", tensors)
