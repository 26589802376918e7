"""Formats of other packages, found through their entry points."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

import tensorferry as tf
from support import ROOT, fingerprints, python, spawn
from support.models import weights
from tensorferry import plugin

EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the example installed in it."""
    folder = tmp_path_factory.mktemp("plugin")
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", folder / "site"]
    source = shutil.copytree(EXAMPLE, folder / "source")
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True, capture_output=True)
    return folder / "site"


def search_path(*folders):
    return {"PYTHONPATH": os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])}


def offer(folder, name, code):
    """Install a module whose ROWS are an entry point."""
    (folder / f"{name}.py").write_text(f"from tensorferry.plugin import *\nimport tensorferry as tf\n{code}")
    (folder / f"{name}-1.dist-info").mkdir()
    (folder / f"{name}-1.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / f"{name}-1.dist-info" / "entry_points.txt").write_text(
        f"[tensorferry.formats]\n{name} = {name}:ROWS\n"
    )


def test_the_example_uses_only_public_names():
    public = {"tensorferry": tf.__all__, "tensorferry.plugin": plugin.__all__}
    nodes = [node for file in EXAMPLE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "tensorferry" in node.module]
    assert imports
    assert all(name.name in public.get(node.module, ()) for node in imports for name in node.names)
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]


def test_the_example_writes_two_files_and_is_read_by_their_prefix(site, tmp_path):
    def command(*arguments):
        return spawn(*arguments, "--json", cwd=tmp_path, env=search_path(site))

    tf.save(weights(), tmp_path / "in.pt")
    report = json.loads(command("convert", "in.pt", "model.toc", "--verify").stdout)
    assert (report["target_format"], report["outputs"]) == ("bundle", ["model.data", "model.toc"])
    assert command("convert", "model", "back.npz", "--from", "bundle").returncode == 0
    assert fingerprints(tf.open(tmp_path / "back.npz")) == fingerprints(tf.Checkpoint(weights()))
    assert "bundle" in json.loads(command("info").stdout)["formats"]

    assert command("convert", "model.toc", "model.data", "--to", "npz", "--force").returncode == 2
    os.truncate(tmp_path / "model.data", 100)
    assert command("convert", "model.toc", "cut.npz").returncode == 3


def test_entry_points_are_not_read_for_built_in_formats(tmp_path):
    tf.save(weights(), tmp_path / "in.pt")
    script = """import sys, tensorferry as tf
tf.convert("in.pt", "out/"), tf.convert("out", "out.npz", select="a"), tf.convert("out", "like.pt", like="in.pt")
assert "importlib.metadata" not in sys.modules"""
    assert python(script, cwd=tmp_path).stderr == ""


def test_a_broken_plugin_is_a_warning_and_the_others_work(tmp_path):
    offer(tmp_path, "a_crashes", "raise RuntimeError('no licence')")
    offer(tmp_path, "b_lacks_code", "ROWS = Format('b', reader='nowhere:READER')")
    offer(tmp_path, "c_takes_a_name", "ROWS = Format('npz', reader='nowhere:READER')")
    only_read = """ROWS = [Format("list", reader="d_works:READER", suffixes=(".list",))]
def read(source, open_part):
    names = source.span.read().decode().split()[1:]
    return tf.Checkpoint({name: dict(open_part(source.sibling(name))) for name in names})
READER = CompoundReader(lambda source: source.head.startswith(b"LIST"), read)"""
    offer(tmp_path, "d_works", only_read)
    tf.save(weights(), tmp_path / "part.npz")
    (tmp_path / "parts").write_text("LIST part.npz")

    result = spawn("inspect", "parts", "--json", cwd=tmp_path, env=search_path(tmp_path), text=True)
    assert json.loads(result.stdout)["tensors"][0]["name"] == "part.npz.a.weight"
    assert all(cause in result.stderr for cause in ("no licence", "nowhere", "'npz' is taken"))
    result = spawn("convert", "part.npz", "out.list", cwd=tmp_path, env=search_path(tmp_path), text=True)
    assert (result.returncode, "can be read but not written" in result.stderr) == (2, True)
