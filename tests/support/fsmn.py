"""FunASR's own FSMN classes, loaded by path so that nothing else of FunASR is needed."""

import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from support import unavailable


def funasr_encoder(**settings):
    folder = os.environ.get("TENSORFERRY_FUNASR")
    if not folder:
        unavailable(
            "FunASR is not installed; set TENSORFERRY_FUNASR to DIR of `pip install --no-deps --target DIR funasr`"
        )
    registry = SimpleNamespace(tables=SimpleNamespace(register=lambda *names: lambda kind: kind))
    single = _load(folder, "fsmn_kws", {"funasr.register": registry})
    if "output_dim2" not in settings:
        return single.FSMNConvert(**settings)
    imports = {"funasr.register": registry, "funasr.models.fsmn_kws.encoder": single}
    return _load(folder, "fsmn_kws_mt", imports).FSMNMTConvert(**settings)


def _load(folder, model, imports):
    spec = importlib.util.spec_from_file_location(
        model, Path(folder, "funasr", "models", model, "encoder.py")
    )
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, imports):
        spec.loader.exec_module(module)
    return module
