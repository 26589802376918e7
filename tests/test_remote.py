"""URLs as sources and targets, against an S3 server of our own on loopback."""

import fsspec
import pytest

import tensorferry as tf
from support import fingerprints, run
from support.models import weights


@pytest.fixture(scope="module")
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "test",
        "secret": "test",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(fsspec.config.conf, "s3", settings)
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem
    server.stop()


def test_up_across_and_down(s3, tmp_path):
    tf.save(weights(), "s3://bucket/one/model.pt")
    assert (
        run(
            "convert", "s3://bucket/one/model.pt", "s3://bucket/two/", "--max-shard-size", 100, "--verify"
        ).status
        == 0
    )
    assert len(s3.ls("bucket/two")) == 3
    for source in ("s3://bucket/two", "s3://bucket/two/model.safetensors.index.json"):
        assert fingerprints(tf.open(source)) == fingerprints(tf.Checkpoint(weights()))
    tf.convert("s3://bucket/one/model.pt", "s3://bucket/two/", force=True)
    assert s3.ls("bucket/two") == ["bucket/two/model.safetensors"]


def test_the_same_rules_hold(s3):
    tf.save(weights(), "s3://bucket/rules.pt")
    assert run("convert", "s3://bucket/rules.pt", "s3://bucket/rules.npz").status == 0
    assert run("convert", "s3://bucket/rules.pt", "s3://bucket/rules.npz").status == 4
    assert run("convert", "s3://bucket/rules.pt", "s3://bucket/rules.pt", "--force").status == 2
    assert run("convert", "s3://bucket/rules.pt", "s3://bucket/rules.npy").status == 3
    assert not s3.exists("bucket/rules.npy")
    assert "no such file" in run("inspect", "s3://bucket/absent.pt").stderr
    assert run("inspect", "nonesuch://bucket/a.pt").status == 2


def test_a_batch_over_a_bucket(s3, tmp_path):
    for seed in (0, 1):
        tf.save(weights(seed), f"s3://bucket/zoo/{seed}.pt")
    (tmp_path / "zoo.yaml").write_text(
        "- {source: 's3://bucket/zoo/*.pt', target: 's3://bucket/out/{stem}.npz'}"
    )
    assert [result["status"] for result in tf.batch(tmp_path / "zoo.yaml")] == ["done", "done"]
    tf.save(weights(2), "s3://bucket/zoo/1.pt", force=True)
    assert [result["status"] for result in tf.batch(tmp_path / "zoo.yaml")] == ["skipped", "done"]
    assert tf.diff("s3://bucket/zoo/1.pt", "s3://bucket/out/1.npz")["equal"]
