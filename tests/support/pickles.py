"""Pickles that name classes and functions of libraries that are not installed."""

import io
import pickle
import types

import torch


class Name:
    """Pickled as the global with this dotted name."""

    def __init__(self, name):
        self.name = name


class Call:
    """Pickled as a call of `function`, whose result is then given `state`."""

    def __init__(self, function, *arguments, state=None):
        self.function = Name(function) if isinstance(function, str) else function
        self.arguments = arguments
        self.state = state


class Pickler(pickle._Pickler):
    def save(self, value, save_persistent_id=True):
        if isinstance(value, Name):
            self.write("c{}\n{}\n".format(*value.name.rsplit(".", 1)).encode())
        elif isinstance(value, Call) and id(value) not in self.memo:
            self.save(value.function)
            self.save(value.arguments)
            self.write(pickle.REDUCE)
            self.memoize(value)
            if value.state is not None:
                self.save(value.state)
                self.write(pickle.BUILD)
        else:
            super().save(value, save_persistent_id)


def dumps(value, protocol=4):
    buffer = io.BytesIO()
    Pickler(buffer, protocol).dump(value)
    return buffer.getvalue()


def torch_bytes(value, **options):
    """What `torch.save` writes."""
    module = types.ModuleType("pickles")
    module.Pickler, module.dump = Pickler, pickle.dump
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_module=module, **options)
    return buffer.getvalue()


def module(kind, parameters, **attributes):
    """A pickled `nn.Module` of the class `kind`."""
    return Call(kind, state={"_parameters": parameters, "_buffers": {}, "_modules": {}, **attributes})


def wrapper_subclass(kind, dtype, shape, **attributes):
    """A pickled tensor subclass whose data is in its attributes."""
    arguments = (Name(kind), dtype, shape, (), 0, torch.strided, torch.device("cpu"), False)
    make = Name("torch._utils._rebuild_wrapper_subclass")
    return Call("torch._tensor._rebuild_from_type_v2", make, Name(kind), arguments, attributes)
