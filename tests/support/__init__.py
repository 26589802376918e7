"""What the tests share: the command line, outside tools and comparisons."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tensorferry import cli

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = Path(os.environ.get("TENSORFERRY_SAMPLES", ROOT.parent / "shared" / "samples"))
COMMAND = [sys.executable, "-m", "tensorferry"]


def unavailable(reason):
    """Skip on a user's machine; in CI everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def sample(relative):
    if not SAMPLES.is_dir():
        unavailable(f"the sample files are not at {SAMPLES}; set TENSORFERRY_SAMPLES")
    return SAMPLES / relative


def sample_names(pattern, suffix=""):
    """For parametrize: the matches less `suffix`. With no samples, one case that `sample` then skips or fails."""
    names = sorted(str(path.relative_to(SAMPLES)).removesuffix(suffix) for path in SAMPLES.glob(pattern))
    assert names or not SAMPLES.is_dir(), f"no sample matches {pattern}"
    return names or ["unavailable"]


def case(relative):
    return sample(f"../cases/{relative}").resolve()


def case_names(pattern, suffix=""):
    """As `sample_names`, for the cases beside the samples."""
    return [name.removeprefix("../cases/") for name in sample_names(f"../cases/{pattern}", suffix)]


def kaldi(tool, *arguments, **options):
    """Run one of real Kaldi's programs."""
    program = shutil.which(tool, path=os.environ.get("TENSORFERRY_KALDI"))
    if program is None:
        unavailable(f"Kaldi's {tool} is not installed; set TENSORFERRY_KALDI to its bin folder")
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout


def paddle(script, *arguments):
    """Run a script under real Paddle, which lives in an environment of its own."""
    interpreter = os.environ.get("TENSORFERRY_PADDLE_PYTHON")
    if not interpreter:
        unavailable("Paddle is not installed; set TENSORFERRY_PADDLE_PYTHON to a Python that has it")
    result = python(script, *arguments, interpreter=interpreter)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


def run(*arguments):
    """Run the command line in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = cli.run([str(argument) for argument in arguments])
    return Result(status, stdout.getvalue(), stderr.getvalue())


def spawn(*arguments, env=None, **options):
    """Run the command line as a process of its own, with `env` added to the environment."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env={**os.environ, **(env or {})}, **options)


def python(script, *arguments, interpreter=sys.executable, **options):
    """Run a script in a fresh interpreter."""
    command = [interpreter, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def heavy_imports(script, *arguments):
    """Which of the packages that would slow start-up a script imports."""
    heavy = "{'numpy', 'torch', 'rich', 'yaml'}"
    result = python(
        f"import sys\n{script}\nprint(*{heavy} & sys.modules.keys(), file=sys.stderr)", *arguments
    )
    assert result.returncode == 0, result.stderr
    return result.stderr.split()


def damaged(data, rng):
    """The data cut short, or with one or three bits flipped."""
    if rng.random() < 0.3:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        changed[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(changed)


def fingerprints(tensors):
    """{name: (dtype, shape, hash)} of a checkpoint, or of a list in the form of the samples' expected files."""
    if isinstance(tensors, list):
        return {entry["name"]: (entry["dtype"], tuple(entry["shape"]), entry["sha256"]) for entry in tensors}
    return {name: (tensor.dtype, tensor.shape, tensor.sha256()) for name, tensor in tensors.items()}
