"""Element types. They are plain strings, spelled as in PyTorch."""

from __future__ import annotations

from tensorferry import _core
from tensorferry.errors import UsageError, near_miss

FLOATS = ("float64", "float32", "float16", "bfloat16")
_ALIASES = {
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
}

# NumPy's code for each dtype that it has, without the byte order.
NUMPY_CODES = {
    "bool": "b1",
    **{f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
    **{f"float{8 * size}": f"f{size}" for size in (2, 4, 8)},
    **{f"complex{8 * size}": f"c{size}" for size in (8, 16)},
    "void8": "V1",
    "void16": "V2",
}
FROM_NUMPY_CODE = {code: name for name, code in NUMPY_CODES.items()}


def named(dtype: object) -> str:
    """The name for a string, a `torch.dtype`, or a NumPy dtype or scalar type."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").lower()
    name = _ALIASES.get(name, name)
    if name not in _core.dtypes:
        raise UsageError(
            f"unknown dtype {name!r}{near_miss(name, _core.dtypes)}; the usual ones are {', '.join(FLOATS)}"
        )
    return name


def item_size(dtype: str) -> int:
    return _core.dtypes[dtype][1]


def kind(dtype: str) -> str:
    """One of bool, int, uint, float, complex and opaque."""
    return _core.dtypes.get(dtype, ("opaque", 0))[0]
