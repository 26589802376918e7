"""Real TensorFlow, Keras and Flax, for slow tests. They are too large for CI, so these tests skip there too."""

import os

import pytest

from support import python


def run_script(script, *arguments):
    interpreter = os.environ.get("TENSORFERRY_TENSORFLOW_PYTHON")
    if not interpreter:
        pytest.skip("set TENSORFERRY_TENSORFLOW_PYTHON to a Python with tensorflow, tf_keras and flax")
    result = python(script, *arguments, interpreter=interpreter)
    assert result.returncode == 0, result.stderr[-2000:]
