"""Writers of protobuf, msgpack and TensorFlow's tables, so that fixtures need none of their libraries."""

import struct

import numpy as np


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def varints(numbers):
    return b"".join(varint(int(number)) for number in numbers)


def message(fields):
    """`fields` maps numbers to ints, floats (as fixed32), text, bytes, nested dicts, or lists of those."""
    data = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                data += varint(number << 3) + varint(value)
            elif isinstance(value, float | np.uint32):
                data += varint(number << 3 | 5) + struct.pack(
                    "<f" if isinstance(value, float) else "<I", value
                )
            else:
                value = message(value) if isinstance(value, dict) else value
                value = value.encode() if isinstance(value, str) else value
                data += varint(number << 3 | 2) + varint(len(value)) + value
    return data


def msgpack(value):
    """Arrays and complex numbers are written as Flax's extensions. Lengths are as short as they can be."""

    def sized(size, tiny, most, *tags):
        if size <= most:
            return bytes([tiny + size])
        width, tag = next((w, tag) for w, tag in zip((1, 2, 4), tags, strict=True) if tag and size < 256**w)
        return bytes([tag]) + size.to_bytes(width, "big")

    def extension(kind, content):
        payload = msgpack(content)
        fixed = {8: b"\xd7", 16: b"\xd8"}.get(len(payload))
        return (fixed or sized(len(payload), 0, -1, 0xC7, 0xC8, 0xC9)) + bytes([kind]) + payload

    match value:
        case np.ndarray() | np.generic():
            kind = 1 if isinstance(value, np.ndarray) else 3
            return extension(kind, [list(value.shape), value.dtype.name, value.tobytes()])
        case None | bool():
            return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[value]
        case int():
            return struct.pack("b", value) if -32 <= value < 128 else b"\xd3" + struct.pack(">q", value)
        case float():
            return b"\xcb" + struct.pack(">d", value)
        case complex():
            return extension(2, [value.real, value.imag])
        case str():
            return sized(len(value.encode()), 0xA0, 31, 0xD9, 0xDA, 0xDB) + value.encode()
        case bytes():
            return sized(len(value), 0, -1, 0xC4, 0xC5, 0xC6) + value
        case list():
            return sized(len(value), 0x90, 15, None, 0xDC, 0xDD) + b"".join(map(msgpack, value))
    items = b"".join(msgpack(key) + msgpack(item) for key, item in value.items())
    return sized(len(value), 0x80, 15, None, 0xDE, 0xDF) + items


def _crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def snappy(data):
    """One-byte literals, and copies that take the three forms of distance in turn."""
    packed, at = varint(len(data)), 0
    while at < len(data):
        distance = at - data.rfind(data[at : at + 4], 0, at + 3)
        if at + 4 > len(data) or distance > min(at, 2047):
            packed += (b"\0" if at % 2 else b"\xf0\0") + data[at : at + 1]
            at += 1
            continue
        forms = bytes([distance >> 8 << 5 | 1, distance & 0xFF]), struct.pack("<BH", 14, distance)
        packed += (*forms, struct.pack("<BI", 15, distance))[at % 3]
        at += 4
    return packed


def block(entries):
    data, last = b"", b""
    for key, value in entries:
        shared = next(
            (i for i, (a, b) in enumerate(zip(key, last, strict=False)) if a != b), min(len(key), len(last))
        )
        data += varints([shared, len(key) - shared, len(value)]) + key[shared:] + value
        last = key
    return data + struct.pack("<II", 0, 1)


def table(entries, *, per_block=4, compressed=False):
    """A sorted table of {key: value}."""
    data = bytearray()

    def add(content):
        stored = (snappy(content) if compressed else content) + bytes([compressed])
        handle = varints([len(data), len(stored) - 1])
        data.extend(stored + struct.pack("<I", masked_crc(stored)))
        return handle

    items = sorted(entries.items())
    groups = [items[start : start + per_block] for start in range(0, len(items), per_block)]
    handles = [(group[-1][0], add(block(group))) for group in groups]
    footer = add(block([])) + add(block(handles))
    return bytes(data) + footer.ljust(40, b"\0") + b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
