"""Kinds of file that the cases lack, written by real TensorFlow."""

import numpy as np
import pytest

import tensorferry as tf
from support.tensorflow import run_script

pytestmark = pytest.mark.slow

SCRIPT = """
import sys, numpy as np, tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
folder, rng, v1 = sys.argv[1], np.random.default_rng(0), tf.compat.v1
arrays = {"wide": rng.normal(size=(9000, 40)).astype("f4"), "cube": rng.normal(size=(5, 7, 3)).astype("f2")}
arrays |= {"counts": rng.integers(-2**40, 2**40, size=(70, 3)), "step": np.array(3, "i4")}
np.savez(f"{folder}/arrays.npz", **arrays)

options = tf.train.CheckpointOptions(experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(50))
tf.train.Checkpoint(cube=tf.Variable(arrays["cube"])).write(f"{folder}/policy/ckpt", options=options)

for version in (1, 2):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        for number, (name, array) in enumerate(arrays.items()):
            with tf.device(f"/cpu:{number % 2}"):
                parts = v1.fixed_size_partitioner(3, axis=number % 2) if array.ndim else None
                v1.get_variable(name, array.shape, array.dtype, v1.zeros_initializer(), partitioner=parts)
        for variable in v1.global_variables():
            info, array = variable._get_save_slice_info(), arrays[variable.op.name.split("/")[0]]
            box = tuple(slice(a, a + n) for a, n in zip(info.var_offset, info.var_shape)) if info else ()
            variable.load(array[box], session)
        tf.io.gfile.makedirs(f"{folder}/v{version}")
        v1.train.Saver(write_version=version, sharded=True).save(session, f"{folder}/v{version}/model.ckpt")
        tf.io.write_graph(session.graph, folder, "unfrozen.pb", as_text=False)

module = tf.Module()
module.cube = tf.Variable(arrays["cube"])
module.run = tf.function(lambda: (module.cube + 1, tf.constant(arrays["wide"], name="wide") * 2), input_signature=[])
tf.saved_model.save(module, f"{folder}/saved")
graph = convert_variables_to_constants_v2(module.run.get_concrete_function()).graph
tf.io.write_graph(graph, folder, "frozen.pb", as_text=False)
"""


def test_slices_shards_and_constants(tmp_path):
    run_script(SCRIPT, tmp_path)
    arrays = {
        name: tf.Tensor.from_array(array).sha256() for name, array in np.load(tmp_path / "arrays.npz").items()
    }

    def hashes(name):
        return {key: tensor.sha256() for key, tensor in tf.open(tmp_path / name).items()}

    for name in (
        "v1",
        "v1/checkpoint",
        "v1/model.ckpt-00001-of-00002",
        "v2",
        "v2/model.ckpt",
        "v2/model.ckpt.meta",
    ):
        assert hashes(name) == arrays
    assert list(hashes("policy").values()) == [arrays["cube"]]
    assert sorted(hashes("saved").values()) == sorted([arrays["cube"], arrays["wide"]])
    assert set(hashes("frozen.pb").values()) > {arrays["cube"], arrays["wide"]}
    with pytest.raises(tf.InputError, match="not frozen"):
        tf.open(tmp_path / "unfrozen.pb")
