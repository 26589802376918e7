import json
import re

import numpy as np
import pytest

import tensorferry as tf
from support import kaldi, quantized, run
from support.quantized import BF16


def save_all(folder, trees, suffixes=(".pt",) * 3):
    paths = [folder / f"{number}{suffix}" for number, suffix in enumerate(suffixes[: len(trees)])]
    for tree, path in zip(trees, paths, strict=True):
        tf.save(tree, path)
    return paths


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("weights", [None, "0.2,0.7,3"])
def test_the_mean_of_any_formats_is_rounded_once(dtype, weights, tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 211, 1003)).astype(dtype)
    trees = [{"w": values[0]}, {"w": np.asfortranarray(values[1])}, {"w": values[2]}]
    sources = save_all(tmp_path, trees, (".safetensors", ".pt", ".npz"))
    assert (
        run(
            "average", *sources, "-o", tmp_path / "mean.npz", *(["--weights", weights] if weights else [])
        ).status
        == 0
    )
    factors = [0.2, 0.7, 3] if weights else [1, 1, 1]
    expected = sum(factor * each.astype("f8") for factor, each in zip(factors, values, strict=True)) / sum(
        factors
    )
    assert np.load(tmp_path / "mean.npz")["w"].tobytes() == expected.astype(dtype).tobytes()


def test_a_mean_does_not_pass_through_float32(tmp_path):
    # Just above the middle between two bfloat16 values, by less than float32 can hold.
    sources = save_all(tmp_path, [{"w": np.full(9, value, BF16)} for value in (1, 1 + 2**-7)])
    tf.average(sources, tmp_path / "mean.pt", weights=[1, 1 + 2**-20])
    assert (tf.open(tmp_path / "mean.pt")["w"].numpy() == 1 + 2**-7).all()


def test_structure_ties_counters_and_selection(tmp_path):
    def tree(step):
        shared = np.full(3, step, "f4")
        model = {"embed": shared, "head": shared, "seen": np.array(step), "ids": np.arange(3)}
        return {"model": model, "epoch": step, "optimizer": [np.ones(step, "f4")]}

    sources = save_all(tmp_path, [tree(1), tree(2), tree(6)])
    assert "optimizer.0" in run("average", *sources, "-o", tmp_path / "mean.pt").stderr
    report = tf.average(sources, tmp_path / "mean.pt", exclude="optimizer.*")
    mean = tf.load(tmp_path / "mean.pt", "numpy")
    assert (mean["model"]["embed"].tolist(), mean["model"]["seen"], mean["epoch"]) == ([3, 3, 3], 6, 6)
    assert report.tied == {"model.head": "model.embed"}
    (note,) = report.warnings
    assert note.endswith("'model.seen'")
    assert tf.average(sources, tmp_path / "part.npz", select="model").written[0] == "embed"


def test_quantised_folders_are_averaged_by_value(tmp_path):
    weights = [quantized.block_fp8(np.random.default_rng(seed), 50, 60) for seed in range(2)]
    sources = [weight.save(tmp_path / str(number)) for number, weight in enumerate(weights)]
    tf.average(sources, f"{tmp_path}/mean/", dtype="float16")
    expected = (weights[0].values.astype("f8") + weights[1].values) / 2
    assert tf.open(tmp_path / "mean")["m.weight"].tobytes() == expected.astype("f2").tobytes()
    assert json.loads((tmp_path / "mean/config.json").read_text()) == {
        "model_type": "llama",
        "dtype": "float16",
    }


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"v": np.ones(2, "f4")}, "lacks 'w'"),
        ({"w": np.ones(3, "f4")}, "float32 [3]"),
        ({"w": np.ones(2, "i4")}, "int32 [2]"),
    ],
)
def test_sources_must_be_alike(second, message, tmp_path):
    result = run(
        "average", *save_all(tmp_path, [{"w": np.ones(2, "f4")}, second]), "-o", tmp_path / "mean.pt"
    )
    assert (result.status, message in result.stderr) == (3, True)


@pytest.mark.parametrize("weights", ["1", "1,2,3", "1,x", "1,-1", "1,nan", ""])
def test_bad_weights_are_a_usage_error(weights, tmp_path):
    assert run("average", "a.pt", "b.pt", "-o", tmp_path / "mean.pt", "--weights", weights).status == 2


def test_no_source_is_replaced(tmp_path):
    sources = save_all(tmp_path, [{"w": np.ones(2, "f4")}, {"w": np.zeros(2, "f4")}])
    assert run("average", *sources, "-o", sources[1], "--force").status != 0
    assert not tf.open(sources[1])["w"].numpy().any()


def test_it_runs_in_a_batch(tmp_path):
    save_all(tmp_path, [{"w": np.full(2, value, "f4")} for value in (1, 5)])
    job = {"command": "average", "sources": "?.pt", "target": "mean.npz", "weights": [3, 1]}
    (tmp_path / "jobs.yaml").write_text(json.dumps({"jobs": [job]}))
    assert run("batch", tmp_path / "jobs.yaml").status == 0
    assert np.load(tmp_path / "mean.npz")["w"].tolist() == [2, 2]


NNET3 = """input-node name=input dim=5
component name=affine type=NaturalGradientAffineComponent input-dim=10 output-dim=4
component-node name=affine component=affine input=Append(Offset(input, -1), input)
component name=relu type=RectifiedLinearComponent dim=4
component-node name=relu component=relu input=affine
component name=norm type=BatchNormComponent dim=4
component-node name=norm component=norm input=relu
output-node name=output input=norm
"""


def trained_nnet3(path, seed, config=NNET3):
    """A network of real Kaldi's, with statistics as if it had seen frames."""
    rng = np.random.default_rng(seed)
    text = kaldi("nnet3-init", "--binary=false", f"--srand={seed}", "-", "-", input=config.encode()).decode()
    text = re.sub(r"Count> 0", lambda _: f"Count> {rng.integers(1, 999)}", text)
    statistics = r"(<(?:ValueAvg|DerivAvg|OderivRms|StatsMean|StatsVar)>)\s+\[[^]]*\]"
    path.write_text(
        re.sub(statistics, lambda m: f"{m[1]} [ {' '.join(map(str, rng.uniform(1, 2, 4)))} ]", text)
    )
    return path


def test_nnet3_models_average_as_in_kaldi(tmp_path):
    sources = [trained_nnet3(tmp_path / f"{seed}.raw", seed) for seed in range(3)]
    kaldi("nnet3-average", "--weights=0.5:0.2:0.3", *sources, tmp_path / "kaldi.raw")
    assert run("average", *sources, "-o", tmp_path / "ours.raw", "--weights", "5:2:3").status == 0
    assert tf.diff(tmp_path / "ours.raw", tmp_path / "kaldi.raw", atol=2e-6)["equal"]
    texts = [
        kaldi("nnet3-copy", "--binary=false", tmp_path / name, "-") for name in ("ours.raw", "kaldi.raw")
    ]
    ours, theirs = (list(map(float, re.findall(rb"Count> (\S+)", text))) for text in texts)
    assert ours == pytest.approx(theirs) and len(ours) == 3

    other = trained_nnet3(tmp_path / "other.raw", 0, NNET3.replace("-1", "-2"))
    assert "not wired like" in run("average", sources[0], other, "-o", tmp_path / "mixed.raw").stderr
