"""A location that has a format's own words around its file names, taken apart."""

from collections.abc import Iterable
from typing import NamedTuple


class Specifier(NamedTuple):
    """What a location says. An ordinary one is just its one file.

    Attributes:
        files: The file to read or write, and then any index that is written with it.
        format: The name of the format that the location asks for, if any.
        prefix: The text before the files. Only its format knows what it means.
        suffix: Likewise, the text after them.
    """

    files: tuple[str, ...]
    format: str | None = None
    prefix: str = ""
    suffix: str = ""

    @property
    def file(self) -> str:
        return self.files[0]

    def spelled_with(self, files: Iterable[str]) -> str:
        """The location with other files in it."""
        return self.prefix + ",".join(files) + self.suffix
