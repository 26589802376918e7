"""GGUF files written by hand, and their blocks decoded element by element, as the format defines them."""

import struct

import numpy as np

_PLAIN = {"float32": 0, "float16": 1, "int8": 24, "int16": 25, "int32": 26, "int64": 27, "float64": 28}
# name: (id, elements, bytes, the offsets of its float16 scales)
TYPES = {
    "Q4_0": (2, 32, 18, [0]),
    "Q4_1": (3, 32, 20, [0, 2]),
    "Q5_0": (6, 32, 22, [0]),
    "Q5_1": (7, 32, 24, [0, 2]),
    "Q8_0": (8, 32, 34, [0]),
    "IQ4_NL": (20, 32, 18, [0]),
    "MXFP4": (39, 32, 17, []),
    "Q2_K": (10, 256, 84, [80, 82]),
    "Q3_K": (11, 256, 110, [108]),
    "Q4_K": (12, 256, 144, [0, 2]),
    "Q5_K": (13, 256, 176, [0, 2]),
    "Q6_K": (14, 256, 210, [208]),
    "IQ4_XS": (23, 256, 136, [0]),
    "IQ2_XS": (17, 256, 74, [0]),
}
DECODED = [name for name in TYPES if name != "IQ2_XS"]
_NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


class Blocks:
    """Random blocks with finite scales, some of them zero or negative."""

    def __init__(self, kind, shape, seed=0):
        rng = np.random.default_rng(seed)
        self.kind, self.shape = kind, shape
        self.id, self.length, size, scale_offsets = TYPES[kind]
        self.data = rng.integers(0, 256, (np.prod(shape) // self.length, size), dtype=np.uint8)
        for at in scale_offsets:
            scales = rng.normal(size=(len(self.data), 1)) * rng.choice([0, 1e-6, 1e-3], (len(self.data), 1))
            self.data[:, at : at + 2] = scales.astype("<f2").view(np.uint8)
        if kind == "MXFP4":
            self.data[:, 0] %= 140

    def values(self):
        return _decode(self.kind, self.data, np.arange(self.length)).reshape(self.shape)


def _decode(kind, data, i):
    b, s, j = data.astype(np.int32), i // 16, i // 32

    def half(at):
        return data[:, at : at + 2].copy().view("<f2").astype("f4")

    def f(integers):
        return integers.astype("f4")

    def nibble(at):
        return b[:, at + i % 16] >> 4 * (i // 16 % 2) & 15

    def fifth(at):
        return (b[:, at + i // 8] >> i % 8 & 1) << 4

    def two(at):
        return b[:, at + 32 * (i // 128) + i % 32] >> 2 * (j % 4) & 3

    def k_type(at, extra=0):
        scale = np.where(j < 4, b[:, 4 + j] & 63, (b[:, 8 + j] & 15) + 16 * (b[:, j] >> 6))
        least = np.where(j < 4, b[:, 8 + j] & 63, (b[:, 8 + j] >> 4) + 16 * (b[:, 4 + j] >> 6))
        q = (b[:, at + 32 * (i // 64) + i % 32] >> 4 * (j % 2) & 15) + extra
        return half(0) * f(scale) * f(q) - half(2) * f(least)

    def q3_k():
        scale = (b[:, 96 + s % 8] >> 4 * (s // 8) & 15) + 16 * (b[:, 104 + s % 4] >> 2 * (s // 4) & 3) - 32
        return half(108) * f(scale) * f(two(32) - 4 + 4 * (b[:, i % 32] >> j & 1))

    def q6_k():
        q = (b[:, 64 * (i // 128) + i % 64] >> 4 * (i // 64 % 2) & 15) + 16 * two(128) - 32
        return half(208) * f(data.view("i1")[:, 192 + s]) * f(q)

    def iq4_xs():
        high = (b[:, 2:3] + 256 * b[:, 3:4]) >> 2 * j & 3
        scale = (b[:, 4 + j // 2] >> 4 * (j % 2) & 15) + 16 * high - 32
        return half(0) * f(scale) * f(_NON_LINEAR[nibble(8 + 16 * j)])

    return {
        "Q4_0": lambda: half(0) * f(nibble(2) - 8),
        "Q4_1": lambda: half(0) * f(nibble(4)) + half(2),
        "Q5_0": lambda: half(0) * f(nibble(6) + fifth(2) - 16),
        "Q5_1": lambda: half(0) * f(nibble(8) + fifth(4)) + half(2),
        "Q8_0": lambda: half(0) * f(data.view("i1")[:, 2:]),
        "IQ4_NL": lambda: half(0) * f(_NON_LINEAR[nibble(2)]),
        "MXFP4": lambda: f(2.0 ** (b[:, :1] - 128)) * f(_DOUBLED_E2M1[nibble(1)]),
        "Q2_K": lambda: half(80) * f(b[:, s] & 15) * f(two(16)) - half(82) * f(b[:, s] >> 4),
        "Q3_K": q3_k,
        "Q4_K": lambda: k_type(16),
        "Q5_K": lambda: k_type(48, 16 * (b[:, 16 + i % 32] >> j & 1)),
        "Q6_K": q6_k,
        "IQ4_XS": iq4_xs,
    }[kind]()


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    """Its type's number, and its bytes."""
    if isinstance(value, list):
        items = [_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0] if items else 0, len(items)) + b"".join(
            data for _, data in items
        )
    if isinstance(value, str):
        return 8, _string(value)
    code, layout = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return code, struct.pack(layout, value)


def write(path, tensors, metadata=None, version=3):
    """`tensors` are NumPy arrays or `Blocks`."""
    metadata = metadata or {}
    alignment = metadata.get("general.alignment", 32)
    head, data = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(metadata))], b""
    for key, value in metadata.items():
        code, content = _value(value)
        head += [_string(key), struct.pack("<I", code), content]
    for name, tensor in tensors.items():
        kind, stored = (
            (tensor.id, tensor.data) if isinstance(tensor, Blocks) else (_PLAIN[tensor.dtype.name], tensor)
        )
        shape = tensor.shape[::-1]
        head += [_string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(data))]
        data += stored.tobytes() + bytes(-stored.nbytes % alignment)
    head = b"".join(head)
    path.write_bytes(head + bytes(-len(head) % alignment) + data)
    return path
