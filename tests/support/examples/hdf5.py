"""The files of Keras 2 and 3, written with h5py alone."""

import json

import h5py
import numpy as np


def keras_2(path, layers, classes=None):
    """`layers` is {layer: {weight: array}}. With `classes`, by layer, it is a whole model with a config."""
    with h5py.File(path, "w") as file:
        top = file.create_group("model_weights") if classes else file
        if classes:
            listed = [{"class_name": value, "config": {"name": name}} for name, value in classes.items()]
            file.attrs["model_config"] = json.dumps(
                {"class_name": "Sequential", "config": {"layers": listed}}
            )
        top.attrs["layer_names"] = [name.encode() for name in layers]
        for name, weights in layers.items():
            group = top.create_group(name)
            group.attrs["weight_names"] = list(weights)
            group.update(weights)
    return path


def keras_3(path, layers):
    """`layers` is {the layer's group: its arrays}."""
    with h5py.File(path, "w") as file:
        file.create_group("vars")
        for name, arrays in layers.items():
            if name.count("/") > 1:
                file.require_group("/".join(name.split("/")[:2]) + "/vars")
            file.create_group(f"{name}/vars").update({str(n): array for n, array in enumerate(arrays)})
    return path


def write(folder):
    kernel = np.random.default_rng(0).normal(size=(300, 20)).astype("f4")
    return keras_3(folder / "model.weights.h5", {"layers/dense": [kernel, kernel[0]]})
