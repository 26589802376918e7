"""The config template: Python source that is filled in as text, and never run."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable

from tensorferry.errors import listing
from tensorferry.files.source import PathLike
from tensorferry.files.text import read_text


def fill(
    path: str, root: PathLike, data_dir: PathLike, exp_dir: PathLike, warn: Callable[[str], None]
) -> str:
    data, experiment = _relative(data_dir, root), _relative(exp_dir, root)
    values = {"<DATA_DIR>": data, "<INFO_DIR>": posixpath.join(experiment, "info"), "<EXP_DIR>": experiment}
    text = read_text(path)
    if missing := [marker for marker in values if marker not in text]:
        warn(f"{path} has no {listing(missing)} to fill in; check the paths in config.py")
    # One pass, so that a path that looks like a marker stays as it is.
    return re.sub("|".join(values), lambda match: _escaped(values[match[0]]), text)


def _relative(folder: PathLike, root: PathLike) -> str:
    """A folder's path from the checkout, since the config puts the working directory in front of each path."""
    path = os.fspath(folder)
    if os.path.isabs(path):
        path = os.path.relpath(path, root)
        if path.startswith(os.pardir):  # Going up starts from where the root really is.
            path = os.path.relpath(os.path.realpath(folder), os.path.realpath(root))
    return path.replace(os.sep, "/")


def _escaped(text: str) -> str:
    """The text as it must be written inside a Python string literal, with either kind of quote."""
    return "".join(
        f"\\{c}" if c in "\\\"'" else c if c.isprintable() else c.encode("unicode_escape").decode()
        for c in text
    )
