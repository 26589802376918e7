"""What a release promises: its public surface, and files stored with it.

`python -m support.release FOLDER`, run from tests/ with the release on PYTHONPATH, records them.
"""

import inspect
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import tensorferry as tf
from support import ROOT, fingerprints, pdnn, run, torch7
from support.models import MDL, NNET1, NNET2, weights
from tensorferry import cli

# Each network's own file, which its converted copies must give back.
NETWORKS = {
    "nnet1": "nnet1.nnet",
    "nnet2": "nnet2.mdl",
    "nnet3": "nnet3.mdl",
    "kaldi-object": "kaldi-object.mdl",
    "torch7": "torch7.t7",
    "pdnn": "pdnn.param",
    "pdnn-cfg": "pdnn-cfg.param",
    "fsmn": "fsmn.txt",
}
JSON_COMMANDS = {
    "convert": "convert nnet3.mdl out.pt",
    "recipe": "pdnn pdnn.param out.nnet --activation sigmoid",
    "inspect": "inspect nnet3.pt --hash --stats",
    "diff": "diff mapped.safetensors other.safetensors",
    "check": "check nnet3.pt",
    "batch": "batch jobs.yaml --results out.jsonl --force",
    "info": "info",
    "missing input": "convert absent.pt out.npz",
    "existing target": "convert nnet3.mdl nnet3.pt",
    "wrong usage": "convert nnet3.mdl nnet3.mdl",
}
MAP = """version: 1
rules:
  - {source: "{layer}.weight", target: ["{layer}.q", "{layer}.k"], ops: [transpose, split: 0, scale: 0.5]}
  - {source: "{layer}.bias", target: "{layer}.b", when: {rank: 1}, ops: [flip: 0]}
  - {target: a.copy, tie: a.b}
"""
MANIFEST = """version: 1
defaults: {dtype: bfloat16}
jobs:
  - {source: "nnet[12].pt", target: "batch/{stem}.safetensors"}
  - {command: pdnn, source: pdnn.param, target: batch/pdnn.nnet, activation: sigmoid}
"""


def python_surface():
    """Each public name, with the parameters of those that have any."""
    checkpoint, tensor = tf.Checkpoint({}), tf.Tensor.full([1], 0)
    instances = [checkpoint, tensor, tf.Report(), tf.Output(), tf.Map.load("paddle-torch")]
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in (tf, tf.recipes, tf.nn) for name in m.__all__}
    for instance in instances:
        public = [name for name in dir(instance) if not name.startswith("_")]
        found |= {f"{type(instance).__name__}.{name}": getattr(instance, name) for name in public}
    return {name: _parameters(value) for name, value in found.items()}


def _parameters(value):
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception)):
        return []
    parameters = inspect.signature(value).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def command_surface():
    """Each command's flags, and whether each takes a value."""
    surface = {}
    for name in cli.group.list_commands(None):
        options = [p for p in cli.group.get_command(None, name).params if isinstance(p, click.Option)]
        surface[name] = {flag: not p.is_flag for p in options for flag in (*p.opts, *p.secondary_opts)}
    return surface


def json_surface():
    """Each command's status and JSON keys, when it is run in a copy of the stored files."""
    results = {name: run(*line.split(), "--json") for name, line in JSON_COMMANDS.items()}
    return {name: [result.status, sorted(_keys(result.json()))] for name, result in results.items()}


def _keys(node, path=""):
    if isinstance(node, list):
        return {key for item in node for key in _keys(item, path)}
    # These are keyed by file or tensor names.
    if not isinstance(node, dict) or path.endswith((".inputs", ".outputs", ".ties", ".metadata")):
        return {path}
    return {path}.union(*(_keys(value, f"{path}.{key}") for key, value in node.items()))


def _store_networks():
    texts = {"nnet1": NNET1, "nnet2": NNET2, "nnet3": MDL, "kaldi-object": MDL[: MDL.index("<Nnet3>")]}
    for kind, text in texts.items():
        Path("text").write_text(text + ("<Extra> [ 1 2 ] </Extra>\n" if kind == "kaldi-object" else ""))
        tf.convert("text", NETWORKS[kind])
    layers = torch7.Layers()
    torch7.dump(Path("text"), torch7.nn("Sequential", *layers.run("cbr", [(1, 2, 3)]), layers.linear(2, 2)))
    tf.convert("text", "torch7.t7")
    os.remove("text")
    for kind in ("pdnn", "pdnn-cfg"):
        tf.save(pdnn.dense([3, 4, 2]), NETWORKS[kind])
    pdnn.write_pickle(
        Path("pdnn-cfg.cfg"), {"hidden_layers_sizes": [4], "n_outs": 2, "activation_text": "tanh"}
    )

    shapes = {"in_linear1.linear": (3, 2), "in_linear2.linear": (4, 3), "fsmn.0.affine.linear": (4, 2)}
    shapes |= {"out_linear1.linear": (3, 4), "out_linear2.linear": (2, 3)}
    shapes = {
        f"{n}.{f}": s[: 2 if f == "weight" else 1] for n, s in shapes.items() for f in ("weight", "bias")
    }
    shapes |= {"fsmn.0.linear.linear.weight": (2, 4), "fsmn.0.fsmn_block.conv_left.weight": (2, 1, 3, 1)}
    random = np.random.default_rng(0)
    tf.save({f"encoder.{n}": random.standard_normal(s, np.float32) for n, s in shapes.items()}, "state.pt")
    tf.recipes.fsmn("state.pt", "fsmn.txt")
    os.remove("state.pt")

    for kind, original in NETWORKS.items():
        for suffix in (".pt", ".safetensors"):
            converter(kind)(original, kind + suffix, force=True)
    tf.convert("nnet3.mdl", "shards/", max_shard_size=20)


def converter(kind):
    """What takes a network of this kind to PyTorch and back."""
    if kind == "pdnn":
        return lambda *paths, **options: tf.recipes.pdnn(*paths, activation="sigmoid", **options)
    return tf.recipes.fsmn if kind == "fsmn" else tf.convert


def _record(folder):
    os.makedirs(folder / "files")
    os.chdir(folder / "files")
    _store_networks()
    Path("map.yaml").write_text(MAP)
    for name, seed in (("mapped", 0), ("other", 1)):
        tf.save(tf.Map.load("map.yaml").apply(tf.Checkpoint(weights(seed))), f"{name}.safetensors")
    Path("jobs.yaml").write_text(MANIFEST)
    tf.batch("jobs.yaml")
    results = Path("jobs.results.jsonl")
    results.write_text(results.read_text().replace(os.getcwd(), "{folder}"))
    files = [path for path in sorted(Path().rglob("*")) if path.is_file()]
    record = {
        "python": python_surface(),
        "commands": command_surface(),
        "tensors": {
            p.name: fingerprints(tf.open(p))
            for p in files
            if p.suffix in (".pt", ".safetensors") and len(p.parts) == 1
        },
        "times": {str(path): path.stat().st_mtime_ns for path in files},
    }
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(".", f"{scratch}/files"))
        record["json"] = json_surface()
        os.chdir(ROOT)
    lines = [
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in items.items())
        + "\n }"
        for part, items in record.items()
    ]
    (folder / "record.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _record(Path(sys.argv[1]).resolve())
