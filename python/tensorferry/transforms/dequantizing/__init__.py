"""Turning a quantised model's codes and scales into ordinary weights, under the unquantised model's names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.companions import CONFIG, Companions
from tensorferry.checkpoint.joining import join_components
from tensorferry.checkpoint.tree import REMOVE, children, join, rebuilt, transform
from tensorferry.containers.model_shapes import is_conv1d
from tensorferry.errors import InputError, about, listing
from tensorferry.tensors import dtypes
from tensorferry.tensors.tensor import Tensor, cast_counting
from tensorferry.transforms.dequantizing import recognition
from tensorferry.transforms.dequantizing.scheme import Config, Scheme, Stored

_WITH_ACTIVATION_SCALES = {"fp8", "compressed-tensors"}
_ACTIVATION_SCALE = re.compile(
    r"(?:^|\.)(?:(?:input|output)_(?:global_scale|scale|zero_point)|\w*activation_scale"
    r"|(?:[qkv]|kv)_(?:scale|zero_point))$"
)


class _Model(NamedTuple):
    """A checkpoint's one model, or one model of a pipeline. Its tensors' names lack the prefix."""

    prefix: str
    tensors: Mapping[str, Tensor]
    companions: Companions
    config: Config


def scheme_of(checkpoint: Checkpoint) -> str | None:
    """The name of the scheme that a model is quantised with, "unknown" if nothing names it, or else None."""
    names = [tensor.dtype for tensor in checkpoint.values() if tensor.kind.endswith("quantized")]
    for model in _models(checkpoint):
        if model.config:
            names.append(recognition.method_of(model.config))
        elif weights := recognition.find_weights(model.tensors, {}):
            names += [scheme.method for scheme, _ in weights]
        elif recognition.find_unknown_codes(model.tensors):
            names.append("unknown")
    return ", ".join(dict.fromkeys(names)) or None


def dequantize(checkpoint: Checkpoint, dtype: str | None = None, allow_overflow: bool = False) -> Checkpoint:
    """The model with ordinary weights. One that is not quantised is returned as it is.

    Values are computed in float32 and rounded once: to `dtype`, or else to what the scheme's own library gives.
    """
    tally = _core.CastTally(allow_overflow)
    checkpoint = _dequantize_subclasses(checkpoint)
    for model in _models(checkpoint):
        if model.config:
            _check_config(model.config)
        weights = recognition.find_weights(model.tensors, model.config)
        if not weights:
            _refuse_unknown_codes(model)
        if weights or model.config:
            checkpoint = _without_quantization_config(
                _decode(checkpoint, model, weights, dtype, tally), model
            )
            checkpoint.provenance.casts.update({tally: dtype} if dtype else {})
    return checkpoint


def _dequantize_subclasses(checkpoint: Checkpoint) -> Checkpoint:
    """torchao pickles each weight as an object that says how it is quantised, so no names have to be matched."""
    joined = join_components(checkpoint, "torchao")
    for model in _models(joined) if joined is not checkpoint else ():
        if model.config and recognition.method_of(model.config) == "torchao":
            joined = _without_quantization_config(joined, model)
    return joined


def _models(checkpoint: Checkpoint) -> Iterator[_Model]:
    for name, companions in (checkpoint.companions.components or {"": checkpoint.companions}).items():
        prefix = name and name + "."
        tensors = {
            key.removeprefix(prefix): value for key, value in checkpoint.items() if key.startswith(prefix)
        }
        yield _Model(prefix, tensors, companions, recognition.find_config(companions))


def _decode(
    checkpoint: Checkpoint,
    model: _Model,
    weights: Sequence[tuple[Scheme, str]],
    dtype: str | None,
    tally: _core.CastTally,
) -> Checkpoint:
    model_dtype, model_config = _model_dtype(model), model.companions.config
    replaced: dict[str, tuple[str, Part]] = {}  # by the name of the codes
    used: set[str] = set()
    for scheme, stem in weights:
        stored = Stored(model.tensors, stem)
        with about(f"cannot dequantise {(model.prefix + stem).rstrip('.')!r} ({scheme.method})"):
            decoded = scheme.decode(stored, model.config)
            name = stem + decoded.ending
            if name in model.tensors and name not in stored.used:
                raise InputError(f"{name!r} is there as well as its codes")
        is_turned = scheme.makes_linear and is_conv1d(name.removesuffix(".weight"), model_config)
        values = cast_counting(
            decoded.values.T if is_turned else decoded.values, dtype or decoded.dtype or model_dtype, tally
        )
        codes, *others = (Part.of(checkpoint, model.prefix + each) for each in stored.used)
        part = codes.then(values, f"dequantised from {scheme.method} ({decoded.variant})", *others)
        replaced[model.prefix + stored.used[0]] = model.prefix + name, part
        used.update(stored.used)
    recognition.check_nothing_is_left(model.tensors, used, model.config)

    methods = (
        {recognition.method_of(model.config)} if model.config else {scheme.method for scheme, _ in weights}
    )
    dropped = {
        model.prefix + name: "a scale for quantised activations"
        for name in (model.tensors if methods & _WITH_ACTIVATION_SCALES else ())
        if _ACTIVATION_SCALE.search(name)
    }
    gone = ({model.prefix + name for name in used} - replaced.keys()) | dropped.keys()
    kept = transform(checkpoint.tree, lambda name, _: REMOVE if name in gone else Part.of(checkpoint, name))
    result = derive(checkpoint, _put_in(kept, "", replaced), dropped=dropped)
    if not model.config and any(scheme.method == "compressed-tensors" for scheme, _ in weights):
        result.warn("there is no config, so the weights were dequantised as their shapes suggest")
    return result


def _check_config(config: Config) -> None:
    known = {scheme.method: scheme for scheme in recognition.SCHEMES}
    if (method := recognition.method_of(config)) not in known:
        raise InputError(
            f"it is quantised by the method {method!r}, which is not supported "
            f"({', '.join(known)} are); --raw casts the tensors as they are stored"
        )
    known[method].check(config)


def _refuse_unknown_codes(model: _Model) -> None:
    if not model.config and (codes := recognition.find_unknown_codes(model.tensors)):
        raise InputError(
            f"these are quantised, but their scales are missing or their scheme is unknown: {listing(codes)}; "
            "--raw casts the tensors as they are stored"
        )


def _model_dtype(model: _Model) -> str:
    """What the config says, or else the dtype of most of the weights that are not quantised."""
    config = model.companions.config
    for section in (config, config.get("text_config")):
        stated = section.get("dtype") or section.get("torch_dtype") if isinstance(section, dict) else None
        if stated in dtypes.FLOATS:
            return str(stated)
    sizes: Counter[str] = Counter()
    for name, tensor in model.tensors.items():
        if tensor.dtype in dtypes.FLOATS and "scale" not in name:
            sizes[tensor.dtype] += tensor.size
    return max(sizes, key=sizes.__getitem__, default="bfloat16")


def _put_in(node: Any, path: str, replaced: Mapping[str, tuple[str, Part]]) -> Any:
    """The tree with each weight where its codes were. Only the end of a key changes."""
    if isinstance(node, Part) or not (items := list(children(node))):
        return node
    changed = []
    for key, value in items:
        if (place := join(path, key)) in replaced:
            name, part = replaced[place]
            changed.append((name.removeprefix(path + ".") if path else name, part))
        else:
            changed.append((key, _put_in(value, place, replaced)))
    return rebuilt(node, changed)


def _without_quantization_config(checkpoint: Checkpoint, model: _Model) -> Checkpoint:
    def cleaned(section: Config) -> dict[str, Any]:
        return {
            key: cleaned(value) if isinstance(value, dict) else value
            for key, value in section.items()
            if key not in recognition.CONFIG_KEYS
        }

    if not model.config:
        return checkpoint
    changes = {**dict.fromkeys(recognition.CONFIG_FILES), CONFIG: cleaned(model.companions.config) or None}
    companions = model.companions.changed(changes)
    if model.prefix:
        whole = checkpoint.companions
        companions = whole.with_components({**whole.components, model.prefix[:-1]: companions})
    return checkpoint.replace(companions=companions)
