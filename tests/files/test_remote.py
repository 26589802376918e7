"""URLs as sources and targets, against S3 and SFTP servers of our own on loopback."""

import fsspec
import pytest

import tensorferry as tf
from support import fingerprints, run
from support.models import large, weights
from support.servers import sftp_server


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


@pytest.fixture
def intercept(s3, monkeypatch):
    """Lets a test see each S3 call before it is made."""

    def install(hook):
        original = type(s3)._call_s3

        async def call(self, method, *arguments, **options):
            await hook(lambda *a, **k: original(self, *a, **k), method, options)
            return await original(self, method, *arguments, **options)

        monkeypatch.setattr(type(s3), "_call_s3", call)

    return install


@pytest.mark.parametrize("error", [PermissionError("Forbidden"), OSError(16, "Service Unavailable")])
def test_a_refused_head_does_not_mean_that_nothing_is_there(error, s3, intercept):
    async def refuse(call, method, options):
        if method == "head_object":
            raise error

    s3.pipe_file("bucket/theirs.pt", b"theirs")
    intercept(refuse)
    with pytest.raises(tf.ResourceError, match=r"Forbidden|Unavailable"):
        tf.save(weights(), "s3://bucket/theirs.pt")
    assert s3.cat_file("bucket/theirs.pt", start=0, end=9) == b"theirs"


def test_an_object_that_appears_at_the_last_moment_survives(s3, intercept):
    async def overtake(call, method, options):
        if method == "put_object" and options["Key"].endswith(".json"):
            await call("put_object", Bucket="bucket", Key=options["Key"], Body=b"theirs")

    intercept(overtake)
    with pytest.raises(tf.ResourceError, match="exists"):
        tf.save(weights(), "s3://bucket/late/", max_shard_size=100)
    assert s3.cat("bucket/late/*") == {"bucket/late/model.safetensors.index.json": b"theirs"}


def test_an_object_is_read_by_ranges_of_one_version(s3, intercept, tmp_path):
    asked = []

    async def count(call, method, options):
        if method == "get_object":
            first, last = map(int, options["Range"][6:].split("-"))
            asked.append(last - first + 1)

    data = large(tmp_path / "m.pt", 2).read_bytes()
    s3.pipe_file("bucket/pinned.pt", data)
    intercept(count)
    opened = tf.open("s3://bucket/pinned.pt")
    assert 0 < sum(asked) < 1 << 19
    assert opened["w0"].sha256() == tf.open(tmp_path / "m.pt")["w0"].sha256()
    s3.pipe_file("bucket/pinned.pt", bytes(len(data)))
    with pytest.raises(tf.InputError, match="changed while"):
        opened["w1"].sha256()


def test_a_file_url_is_the_same_file_as_its_path(tmp_path):
    tf.save(weights(), f"file://{tmp_path}/new/m.pt")
    assert run("convert", f"file://{tmp_path}/new/m.pt", tmp_path / "new" / "m.pt", "--force").status == 2


def test_sftp(tmp_path, monkeypatch):
    settings = {"look_for_keys": False, "allow_agent": False, "host_key_policy": "auto_add"}
    monkeypatch.setitem(fsspec.config.conf, "sftp", settings)
    tf.save(weights(), tmp_path / "in.pt")
    with sftp_server(tmp_path, "hunter2") as port:
        top = f"sftp://me:hunter2@127.0.0.1:{port}"
        results = [
            run("convert", f"{top}/in.pt", f"{top}/out/", "--max-shard-size", 100, "--json"),
            run("convert", f"{top}/in.pt", f"{top}/out/"),
            run("convert", f"{top}/out", tmp_path / "back.npz"),
            run("convert", f"{top}/in.pt", f"{top}/out/", "--force"),
            run("inspect", f"{top}/absent.pt"),
            run("inspect", f"sftp://me:hunter3@127.0.0.1:{port}/in.pt"),
        ]
    assert [result.status for result in results] == [0, 4, 0, 0, 3, 4]
    assert not any("hunter" in result.stdout + result.stderr for result in results)
    assert tf.diff(tmp_path / "in.pt", tmp_path / "back.npz")["equal"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.safetensors"]


def test_a_store_with_a_blocking_client_is_asked_for_its_version_seldom(tmp_path):
    content, asked = large(tmp_path / "m.pt").read_bytes(), []

    class Hub(fsspec.AbstractFileSystem):
        protocol = "hub"

        def info(self, path):
            asked.append(path)
            return {"name": path, "size": len(content), "type": "file", "blob_id": "1"}

        def cat_file(self, path, start, end):  # what fsspec's own file class reads through
            return content[start:end]

    fsspec.register_implementation("hub", Hub, clobber=True)
    opened = tf.open("hub://models/m.pt")
    asked.clear()
    tf.save(opened, tmp_path / "o.pt")
    assert (tmp_path / "o.pt").read_bytes() == content
    assert 0 < len(asked) <= 1 + len(content) // (16 << 20)
