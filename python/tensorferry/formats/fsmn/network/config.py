"""FunASR's and WeKWS's YAML. It gives the strides and the softmax, and its sizes are checked against the model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorferry.errors import InputError, problem_list
from tensorferry.files.source import Source
from tensorferry.files.text import read_yaml
from tensorferry.formats.fsmn.network.model import Fsmn, Sizes

USUAL_NAME = "config.yaml"

_STRIDES = ("lstride", "rstride")
_WEKWS_OUTER = ("input_dim", "output_dim")
_WEKWS_BACKBONE = {
    "input_affine_dim": "input_affine_dim",
    "fsmn_layers": "num_layers",
    "linear_dim": "linear_dim",
    "proj_dim": "proj_dim",
    "lorder": "left_order",
    "rorder": "right_order",
    "lstride": "left_stride",
    "rstride": "right_stride",
    "output_affine_dim": "output_affine_dim",
}


class Config(NamedTuple):
    location: str
    is_wekws: bool
    numbers: dict[str, int]  # by FunASR's keys
    softmax: bool
    has_ctc_layer: bool = False

    def key(self, name: str) -> str:
        """The path of one of FunASR's keys in this file, for messages."""
        if not self.is_wekws:
            return f"encoder_conf.{name}"
        return f"model.{name}" if name in _WEKWS_OUTER else f"model.backbone.{_WEKWS_BACKBONE[name]}"

    def for_one_head(self, model: Fsmn) -> Config:
        """The config for a model that is one head of two. A Kaldi text does not say which, so either will do."""
        numbers = dict(self.numbers)
        if numbers.pop("output_dim2", None) == model.sizes.output_dim:
            numbers.pop("output_dim", None)
        return self._replace(numbers=numbers)

    def apply(self, model: Fsmn, warn: Callable[[str], None]) -> Fsmn:
        """The model with these strides and this softmax, or an error if the sizes are another model's."""
        stated = dict(self.numbers)
        if self.is_wekws or model.is_wekws:
            if {stated.get(name, 1) for name in _STRIDES} != {1}:
                warn(f"WeKWS computes with stride 1, so the strides in {self.location} were ignored")
            stated.update(dict.fromkeys(_STRIDES, 1))
        strides = model.strides or (stated.get("lstride", 1), stated.get("rstride", 1))
        found = {**model.sizes._asdict(), "lstride": strides[0]}
        if model.sizes.rorder:
            found["rstride"] = strides[1]
        elif "rstride" in stated:  # It means nothing without a right filter.
            strides = (strides[0], stated["rstride"])
        problems = [
            f"{self.key(name)} is {stated[name]}, but the model has {value or 'none'}"
            for name, value in found.items()
            if stated.get(name, value) != value
        ]
        problems += [f"{self.key(name)} must be at least 1" for name in _STRIDES if found.get(name, 1) < 1]
        if problems:
            raise problem_list(f"the model does not match {self.location}", problems)
        return model._replace(strides=strides, softmax=self.softmax)


def read(file: Source) -> Config:
    if config := parse(file):
        return config
    raise InputError(f"{file.location}: it has neither FunASR's encoder_conf nor WeKWS's model.backbone")


def beside(model: Source) -> Config | None:
    """Read the config.yaml beside a model, if there is one and it is an FSMN's."""
    file = model.sibling(USUAL_NAME)
    return parse(file) if file else None


def text(model: Fsmn) -> str:
    """The config from which the model's own framework builds it."""
    import yaml

    numbers = {**model.sizes._asdict(), **dict(zip(_STRIDES, model.strides or (1, 1), strict=True))}
    document: dict[str, Any]
    if model.is_wekws:
        backbone = {"type": "fsmn", **{key: numbers[name] for name, key in _WEKWS_BACKBONE.items()}}
        document = {
            "model": {
                **{name: numbers[name] for name in _WEKWS_OUTER},
                "hidden_dim": model.sizes.proj_dim,
                "preprocessing": {"type": "none"},
                "backbone": backbone,
                "classifier": {"type": "identity", "dropout": 0.1},
                "activation": {"type": "identity"},
            }
        }
    else:
        suffix = "MT" if model.sizes.output_dim2 else ""
        settings = {**numbers, "use_softmax": model.softmax}
        document = {
            "model": f"FsmnKWS{suffix}",
            "encoder": f"FSMN{suffix}",
            "encoder_conf": {key: value for key, value in settings.items() if value is not None},
            "ctc_conf": {"extra_linear": False},
        }
    return str(yaml.safe_dump(document, sort_keys=False))


def parse(file: Source) -> Config | None:
    """Read a YAML file, or give None if it is no FSMN's config."""
    document = read_yaml(file)
    encoder, backbone = _section(document, "encoder_conf"), _section(document, "model", "backbone")
    if encoder:
        numbers = {name: encoder.get(name) for name in (*Sizes._fields, *_STRIDES)}
        ctc = _section(document, "ctc_conf")
        has_ctc_layer = bool(ctc and ctc.get("extra_linear", True))
        config = Config(file.location, False, {}, encoder.get("use_softmax", True), has_ctc_layer)
    elif backbone:
        numbers = {name: document["model"].get(name) for name in _WEKWS_OUTER}
        numbers |= {name: backbone.get(key) for name, key in _WEKWS_BACKBONE.items()}
        config = Config(file.location, True, {}, False)
    else:
        return None
    if not isinstance(config.softmax, bool):
        raise InputError(f"{file.location}: use_softmax must be true or false, not {config.softmax!r}")
    for name, number in numbers.items():
        if type(number) is int and 0 <= number < 1 << 31:
            config.numbers[name] = number
        elif number is not None:
            raise InputError(f"{file.location}: {config.key(name)} must be a whole number, not {number!r}")
    return config


def _section(node: Any, *path: str) -> dict[str, Any]:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}
