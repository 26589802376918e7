"""Runs that share a folder, on one host or several, lose none of each other's files."""

import fcntl
import os
import shutil

import pytest

import tensorferry as tf
from support import fingerprints, spawn
from support.models import weights
from tensorferry.files import delivery
from tensorferry.files.workspace import Workspace


def test_a_lock_on_the_folder_itself_does_not_stop_a_run(tmp_path):
    tf.save(weights(), tmp_path / "in.pt")
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    result = spawn("convert", "in.pt", "./", "--max-shard-size", 100, cwd=tmp_path, timeout=60)
    os.close(descriptor)
    assert result.returncode == 0


def test_only_this_host_s_leftovers_are_removed(tmp_path, monkeypatch):
    def leftover():
        workspace = Workspace(str(tmp_path))
        copy = shutil.copytree(workspace.path, tmp_path / "copy")
        name = workspace.path
        workspace.close()
        return copy.rename(name)

    with monkeypatch.context() as patch:
        patch.setattr(os, "uname", lambda: os.uname_result(("Linux", "elsewhere", "", "", "")))
        theirs = leftover()
    live = Workspace(str(tmp_path))
    in_use, ours = live.path, leftover()
    tf.save(weights(), tmp_path / "out.pt")
    assert [os.path.exists(path) for path in (theirs, in_use, ours)] == [True, True, False]
    live.close()


@pytest.mark.parametrize("exists", [False, True])
def test_a_staged_file_that_has_gone_is_an_error(exists, tmp_path, monkeypatch):
    def lose_what_is_staged(self, descriptor, target):
        for path in tmp_path.rglob(".tensorferry-*/**/model-0*"):
            path.unlink()

    if exists:
        (tmp_path / "out").mkdir()
    monkeypatch.setattr("tensorferry.files.publish.LocalDelivery._complete", lose_what_is_staged)
    with pytest.raises(tf.ResourceError, match="removed"):
        tf.save(weights(), f"{tmp_path}/out/", max_shard_size=100)
    assert not list(tmp_path.rglob("model*"))


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(("slow", "fast"), [(None, 100), (100, None)])
def test_one_file_and_shards_never_end_up_side_by_side(slow, fast, force, tmp_path):
    def overtake(done, total):
        if not list(tmp_path.glob("model*")):
            tf.save(weights(1), tmp_path, max_shard_size=fast)

    try:
        tf.save(weights(0), tmp_path, max_shard_size=slow, force=force, progress=overtake)
    except tf.ResourceError:
        assert not force
    assert len(os.listdir(tmp_path)) == (3 if (slow if force else fast) else 1)
    assert fingerprints(tf.open(tmp_path)) == fingerprints(tf.Checkpoint(weights(0 if force else 1)))


def test_another_program_s_file_survives_until_the_last_moment(tmp_path, monkeypatch):
    check = delivery.Delivery._check_before_publishing

    def write_just_after(self, stale):
        check(self, stale)
        (tmp_path / "out.pt").write_text("theirs")

    monkeypatch.setattr(delivery.Delivery, "_check_before_publishing", write_just_after)
    with pytest.raises(tf.ResourceError, match="exists"):
        tf.save(weights(), tmp_path / "out.pt")
    assert (tmp_path / "out.pt").read_text() == "theirs"


def test_a_large_folder_is_not_listed_for_every_file(tmp_path, monkeypatch):
    for number in range(2000):
        (tmp_path / str(number)).touch()
    listed = []
    monkeypatch.setattr(os, "listdir", lambda path, real=os.listdir: listed.append(path) or real(path))
    for number in range(30):
        tf.save({}, tmp_path / f"{number}.npz")
    assert len(listed) == 1
