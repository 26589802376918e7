"""Finding the files that a script's lines name."""

from __future__ import annotations

import os

from tensorferry import _core
from tensorferry.errors import InputError, LimitError
from tensorferry.files.names import is_command, is_url
from tensorferry.files.pipes import Pipe
from tensorferry.files.source import Source


class ScriptFiles:
    """Opens each file once, and counts it among the script's inputs."""

    def __init__(self, script: Source | Pipe) -> None:
        self._script = script
        self._opened: dict[str, _core.Span] = {}

    def open(self, path: str) -> _core.Span | str:
        """The file, or else the reason why it cannot be read."""
        try:
            if path not in self._opened:
                self._opened[path] = self._find(path).span
        except LimitError:
            raise
        except InputError as error:
            return str(error)
        return self._opened[path]

    def _find(self, path: str) -> Source:
        script = self._script
        if is_command(path):
            raise InputError(
                f"{path!r} is a shell command, and tensorferry runs none; use copy-feats to make an archive"
            )
        if path == "-" or is_url(path):
            raise InputError(f"{path!r} is not a file")
        if isinstance(script, Source) and not script.is_local:
            if found := script.sibling(path):
                return found
        else:
            # Kaldi looks in the working directory. A script that moved with its archives means its own folder.
            # The whole path must fit: many folders hold an archive of the same name.
            for place in (path, os.path.join(os.path.dirname(script.location), path)):
                if os.path.isfile(place):
                    return Source.open(place, script.inputs)
        raise InputError(
            f"{path!r} is neither in the working directory nor beside the script; "
            "if it has moved, change the script's paths"
        )
