"""What every row of the registry must do. A new format inherits these; see `support.examples`."""

import copy
import re

import pytest

import tensorferry as tf
from support import ROOT, examples, fingerprints, heavy_imports, run
from tensorferry.formats import FAMILIES, FORMATS
from tensorferry.plugin import FamilyHooks
from tensorferry.plugin.registry import load_code

every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
every_writer = pytest.mark.parametrize("format", [f for f in FORMATS if f.writer], ids=lambda f: f.name)


@every_format
def test_it_is_recognised_and_converts_whole(format, tmp_path):
    source = examples.write(format, tmp_path)
    found = tf.open(source)
    assert (found.format, bool(found)) == (format.name, True)
    assert fingerprints(tf.open(source, from_=format.name)) == fingerprints(found)
    assert tf.check(source)["ok"]
    report = tf.convert(source, tmp_path / "out" / "copy.pt", verify=True)
    accounted = {name for entry in report.tensors for name in entry.sources}
    assert accounted >= set(found)


@every_writer
def test_a_round_trip_is_exact_and_leaves_the_checkpoint_alone(format, tmp_path):
    original = examples.contents(format).replace(metadata={"note": "kept"})
    before = copy.deepcopy((original.warnings, original.dropped, original.origins, original.metadata))
    for threads in (1, 3):
        report = tf.save(original, tmp_path / str(threads), to=format.name, verify=True, threads=threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()
    back = tf.open(tmp_path / "1")
    assert fingerprints(back) == fingerprints(original)
    assert ("note" in back.metadata, bool(report.warnings)) == (
        "metadata" in format.keeps,
        "metadata" not in format.keeps,
    )
    assert (original.warnings, original.dropped, original.origins, original.metadata) == before


@every_format
def test_a_cut_file_is_refused(format, tmp_path):
    source = examples.write(format, tmp_path)
    file = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    data = file.read_bytes()
    for share in (0, 0.01, 0.3, 0.5, 0.77, 0.98):
        file.write_bytes(data[: int(len(data) * share)])
        result = run("convert", source, tmp_path / "out.pt")
        assert (result.status, (tmp_path / "out.pt").exists()) == (3, False), (share, result.stderr)


def test_converting_imports_nothing_heavy(tmp_path):
    plain = [format for format in FORMATS if not format.extra]
    for format in plain:
        (tmp_path / format.name).mkdir()
    sources = [examples.write(format, tmp_path / format.name) for format in plain]
    targets = [format.name if format.writer else "torch" for format in plain]
    script = f"""from tensorferry import cli
for source, to in zip(sys.argv[2:], {targets}):
    assert cli.run(["convert", source, sys.argv[1], "--to", to, "--quiet", "--force"]) == 0
    assert not {{"numpy", "torch"}} & sys.modules.keys(), source"""
    assert heavy_imports(script, tmp_path / "out", *sources) == []


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_family_names_its_hooks(family):
    assert isinstance(load_code(family.hooks), FamilyHooks)


def test_the_layers_that_every_format_shares_know_none_by_name():
    names = {format.name for format in FORMATS} - {"torch", "pickle"}  # These are also modules to import.
    suffixes = {suffix for format in FORMATS for suffix in format.suffixes} - {".txt"}
    quoted = re.compile(
        "|".join([*(f'"{re.escape(n)}"' for n in names), *(rf'{re.escape(s)}"(?!")' for s in suffixes)])
    )
    package = ROOT / "python" / "tensorferry"
    files = [
        f
        for layer in ("api", "plugin", "checkpoint", "tensors", "files")
        for f in (package / layer).rglob("*.py")
    ]
    assert {file.name: found for file in files if (found := quoted.findall(file.read_text()))} == {}
