"""The `emotivoice` recipe, on a miniature checkout and against the original script's output."""

import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import tensorferry as tf
from support import fingerprints, run, sample, spawn
from tensorferry.recipes import emotivoice

RELEASE = Path("outputs/prompt_tts_open_source_joint/ckpt")
EMBEDDING = "am.spk_tokenizer.weight"


def generator(speakers):
    layers = {"words": torch.nn.Embedding(3, 64), "spk_tokenizer": torch.nn.Embedding(speakers, 64)}
    return torch.nn.ModuleDict({"am": torch.nn.ModuleDict(layers)})


def step(model, optimizer):
    sum(parameter.square().sum() for parameter in model.parameters()).backward()
    optimizer.step()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def datalist(*speakers, folder="data/new/train"):
    write(f"{folder}/datalist.jsonl", "".join(json.dumps({"speaker": name}) + "\n" for name in speakers))


def speakers(experiment="exp"):
    return Path(experiment, "info/speaker").read_text("utf-8").split("\n")[:-1]


def embedding(experiment="exp"):
    return torch.load(Path(experiment, "ckpt/pretrained_generator"))["generator"][EMBEDDING]


@pytest.fixture
def base(tmp_path, monkeypatch):
    """A checkout with three speakers as the working directory; gives their embedding."""
    (tmp_path / "root" / RELEASE).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "root")
    for label in ("emotion", "energy", "pitch", "speed", "tokenlist"):
        write(f"data/youdao/text/{label}", label)
    write("data/youdao/text/speaker2", "30\n10\n20")
    write("config/template.py", 'data, info, exp = "./<DATA_DIR>", "./<INFO_DIR>", "./<EXP_DIR>"\n')
    datalist("zoe", "10", "ann")
    model = generator(3)
    optimizer = torch.optim.Adam(model.parameters())
    step(model, optimizer)
    torch.save({"generator": model.state_dict()}, RELEASE / "g_00140000")
    rest = {"optim_g": optimizer.state_dict(), "optim_d": {}, "steps": 7, "epoch": 1}
    torch.save({"discriminator": {"weight": torch.ones(2)}, **rest}, RELEASE / "do_00140000")
    return model.state_dict()[EMBEDDING]


@pytest.mark.parametrize("case", ["fresh", "overlap"])
def test_samples(tmp_path, case):
    root = shutil.copytree(sample("emotivoice/root"), tmp_path / "root", copy_function=shutil.copyfile)
    root.chmod(0o755)
    assert (
        run("emotivoice", "--data_dir", f"data/{case}", "--exp_dir", f"exp/{case}", "--root", root).status
        == 0
    )
    ours, theirs = root / "exp" / case, sample(f"emotivoice/original/exp/{case}")
    expected = {
        file.relative_to(theirs): file for file in [*theirs.glob("info/*"), theirs / "config/config.py"]
    }
    expected[Path("info/speaker")] = sample(f"emotivoice/right/{case}/speaker")
    expected[Path("ckpt/pretrained_discriminator")] = root / RELEASE / "do_00140000"
    for name, file in expected.items():
        assert (ours / name).read_bytes() == file.read_bytes(), name
    grown = torch.load(ours / "ckpt/pretrained_generator")["generator"]
    released = torch.load(root / RELEASE / "g_00140000", map_location="cpu")["generator"]
    assert (list(grown), grown._metadata) == (list(released), released._metadata)
    assert len(grown[EMBEDDING]) == len(speakers(ours))
    torch.testing.assert_close({**grown, EMBEDDING: grown[EMBEDDING][:2014]}, dict(released), rtol=0, atol=0)
    options = {"root": root, "optimizer": "grow"}
    report = emotivoice(f"data/{case}", "grown", **options)
    assert [entry.name for entry in report.tensors if entry.operations][1] == "optim_g.state.76.exp_avg"


def test_known_speakers_keep_their_rows(base):
    report = emotivoice("data/new", "exp")
    assert speakers() == ["30", "10", "20", "ann", "zoe"]
    assert torch.equal(embedding()[:3], base)
    assert "'10' (id 1)" in report.warnings[0]
    assert "'zoe' (id 4)" in report.notes[0]


def test_new_rows(base):
    choices = {
        "a": {},
        "b": {},
        "seed": {"seed": 1},
        "mean": {"init": "mean"},
        "copy": {"init_speaker": "20"},
    }
    for name, options in choices.items():
        emotivoice("data/new", name, **options)
    rows = {name: embedding(name)[3:] for name in choices}
    assert torch.equal(rows["a"], rows["b"])
    assert len(torch.cat([rows["a"], rows["seed"]]).unique()) == 256
    assert 0.7 < rows["a"].std() < 1.3
    torch.testing.assert_close(rows["mean"], base.mean(0).expand(2, -1))
    assert torch.equal(rows["copy"], base[[2, 2]])
    with pytest.raises(tf.UsageError, match="nobody"):
        emotivoice("data/new", "exp", init_speaker="nobody")


def test_a_grown_optimizer_resumes(base):
    emotivoice("data/new", "exp", optimizer="grow")
    model, state = generator(5), torch.load("exp/ckpt/pretrained_discriminator")
    assert not state["optim_g"]["state"][1]["exp_avg_sq"][3:].any()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(state["optim_g"])
    step(model, optimizer)
    assert optimizer.state_dict()["state"][1]["step"] == 2


def test_a_stripped_optimizer_is_reported(base):
    assert len(emotivoice("data/new", "exp", optimizer="strip").dropped) == 6
    assert list(torch.load("exp/ckpt/pretrained_discriminator")) == ["discriminator", "steps", "epoch"]


def test_second_round(base):
    emotivoice("data/new", "first")
    datalist("ben", "zoe")
    grown = "first/ckpt/pretrained_generator"
    with pytest.raises(tf.InputError, match=r"5 rows.* 3 speakers"):
        emotivoice("data/new", "exp", generator=grown)
    with pytest.raises(tf.InputError, match=r"is \[3, 64\]"):
        emotivoice("data/new", "exp", generator=grown, base_speakers="first/info/speaker", optimizer="grow")
    emotivoice("data/new", "exp", generator=grown, base_speakers="first/info/speaker")
    assert speakers() == [*speakers("first"), "ben"]
    assert torch.equal(embedding()[:5], embedding("first"))


@pytest.mark.parametrize("name", ['a"b', "a\\n'", "line\nbreak", "<EXP_DIR>", "数据", "../outside"])
def test_paths_stay_strings_relative_to_the_root(base, name):
    datalist("ann", folder=f"{name}/train")
    emotivoice(os.path.abspath(name), os.path.abspath(f"{name}/exp"))
    config = runpy.run_path(f"{name}/exp/config/config.py")
    assert [config[key] for key in ("data", "exp", "info")] == [
        f"./{name}{end}" for end in ("", "/exp", "/exp/info")
    ]


def test_untidy_lists_give_the_same_files(base):
    write("data/youdao/text/speaker2", "\ufeff30\r\n\r\n10 \r\n20\r\n\r\n")
    write("data/new/train/datalist.jsonl", '\ufeff{"speaker": "ann"}\r\n\r\n{"speaker": 7}')
    datalist("ann", "val", folder="data/new/valid")
    warnings = "\n".join(emotivoice("data/new", "exp").warnings)
    assert speakers() == ["30", "10", "20", "7", "ann", "val"]
    for notice in ("remove line 2", "number on line 3", "not be trained: 'val'"):
        assert notice in warnings


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "[1]",
        "{",
        *(json.dumps({"speaker": name}) for name in (None, True, 1.5, "", "a\nb", "10 ", "\ud800")),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(base, line):
    write("data/new/train/datalist.jsonl", f'{{"speaker": "ann"}}\n{line}\n')
    result = run("emotivoice", "--data_dir", "data/new", "--exp_dir", "exp")
    assert result.status == 3
    assert "datalist.jsonl, line 2" in result.stderr
    assert not Path("exp").exists()


def test_names_are_utf8_in_any_locale(base):
    datalist("小岚")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert spawn("emotivoice", "--data_dir", "data/new", "--exp_dir", "exp", env=locale).returncode == 0
    assert speakers()[-1] == "小岚"


def test_half_precision_is_kept(base):
    torch.save({"generator": {EMBEDDING: base.half()}}, "half")
    emotivoice("data/new", "exp", generator="half")
    assert embedding().dtype == torch.float16


@pytest.mark.parametrize("options", [{}, {"init": "mean"}, {"init_speaker": "10", "optimizer": "grow"}])
def test_an_empty_datalist_warns_and_a_second_run_needs_force(base, options):
    datalist()
    assert "is empty" in emotivoice("data/new", "exp", **options).warnings[0]
    assert fingerprints(tf.open("exp/ckpt/pretrained_generator")) == fingerprints(
        tf.open(RELEASE / "g_00140000")
    )
    write("exp/config/config.py", "edited")
    assert run("emotivoice", "--data_dir", "data/new", "--exp_dir", "exp").status == 4
    assert Path("exp/config/config.py").read_text() == "edited"


@pytest.mark.parametrize("missing", ["config/template.py", "data/youdao/text/pitch", RELEASE / "do_00140000"])
def test_a_missing_input_is_named(base, missing):
    os.remove(missing)
    result = run("emotivoice", "--data_dir", "data/new", "--exp_dir", "exp")
    assert (result.status, str(missing) in result.stderr) == (3, True), result.stderr
    assert not Path("exp").exists()


@pytest.mark.parametrize("option", ["init", "optimizer"])
def test_none_is_no_choice(option):
    with pytest.raises(tf.UsageError, match=f"--{option} must be one of"):
        tf.recipes.emotivoice("data", "exp", **{option: None})


def test_ordinary_success_is_no_warning(base):
    datalist("zoe")
    result = run("emotivoice", "--data_dir", "data/new", "--exp_dir", "exp")
    assert (result.status, result.stderr) == (0, "")
    assert "new speakers: 'zoe' (id 3)" in result.stdout
