"""The commands that a manifest can name, and what their options hold."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorferry.api.report import Report


class Command(NamedTuple):
    """How `batch` runs a function. Its annotations tell which options are switches, numbers or lists of paths.

    Attributes:
        function: "module:name". It takes `force`, `dry_run`, `threads` and `progress`, checks its options
            before it opens a file, and returns a `Report`.
        source: The options that name what is converted. The first one that a job has is its source.
        target: The same for the file or folder that is written.
        also_reads: The other options that name something to read.
        reads_or_writes: The options that name a file which is read or written, depending on the source.
        maps: The options that name a map, which is a file unless it is built in.
        files: If the target is always a folder, the files that it may get.
        named_files: The options that name a file inside the target folder.
        root: The option that says where the other relative paths start.
        combines: Whether the source is a list, so that a glob gives one job and not one for each match.
    """

    function: str
    source: tuple[str, ...] = ("source",)
    target: tuple[str, ...] = ("target",)
    also_reads: tuple[str, ...] = ()
    reads_or_writes: tuple[str, ...] = ()
    maps: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    named_files: tuple[str, ...] = ()
    root: str | None = None
    combines: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.source, *self.also_reads, *self.reads_or_writes, *self.maps)

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.inputs, *self.target, *([self.root] if self.root else []))

    def load(self) -> Callable[..., Report]:
        function: Callable[..., Report] = pkgutil.resolve_name(self.function)
        return function


COMMANDS = {
    "convert": Command("tensorferry.api.conversion:convert", also_reads=("like", "lora"), maps=("map",)),
    "average": Command("tensorferry.api.averaging:average", source=("sources",), combines=True),
    "emotivoice": Command(
        "tensorferry.recipes:emotivoice",
        source=("data_dir",),
        target=("exp_dir",),
        also_reads=("base_speakers", "generator", "discriminator"),
        files=("config/config.py", "ckpt/pretrained_generator", "ckpt/pretrained_discriminator"),
        root="root",
    ),
    "ernie": Command(
        "tensorferry.recipes:ernie",
        source=("source", "init_pretraining_params"),
        target=("target", "output_dir"),
        also_reads=("config", "vocab", "ernie_config_path"),
        files=("config.json", "model.safetensors", "pytorch_model.bin", "model_state.pdparams"),
    ),
    "fsmn": Command(
        "tensorferry.recipes:fsmn",
        source=("source", "network_file"),
        target=("target", "model_dir"),
        also_reads=("config",),
        reads_or_writes=("second", "cmvn"),
        named_files=("model_name", "model_name2"),
    ),
    "match": Command("tensorferry.api.matching:match", source=("a",), also_reads=("b",)),
    "hf": Command(
        "tensorferry.recipes:hf",
        also_reads=("config", "like", "lora"),
        maps=("map",),
        files=("config.json", "model.safetensors", "pytorch_model.bin"),
    ),
    "onnx": Command("tensorferry.nn.onnx:onnx", also_reads=("config", "cfg")),
    "pdnn": Command("tensorferry.recipes:pdnn", also_reads=("cfg",)),
    "singa": Command("tensorferry.recipes:singa"),
    "torchvision": Command("tensorferry.recipes:torchvision"),
}

# Flags whose keyword in Python is another word.
ALIASES = {"src": "source", "dst": "target", "from": "from_", "recipe": "command", "layer": "layers"}

# YAML reads `select: 0` as a number and `[a=b]` as a list. These options, in any command, take what
# the command line would give them: one text, one or more texts, and NAME=VALUE pairs.
TEXT_OPTIONS = {"select", "nest", "to", "from_", "dtype", "void_as", "device", "model_name", "model_name2"}
LIST_OPTIONS = {"include", "exclude", "strip_prefix", "input_shape"}
PAIR_OPTIONS = {"layers", "set"}


@functools.cache
def options_of(command: str) -> Mapping[str, inspect.Parameter]:
    """The parameters of a command's function that a manifest may set."""
    parameters = inspect.signature(COMMANDS[command].load()).parameters
    return {
        name: parameter
        for name, parameter in parameters.items()
        if name not in ("dry_run", "progress") and not name.startswith("_")
    }
