"""What a format or a network family provides: a row of plain data, and the typed code that the row names."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from tensorferry import _core
from tensorferry.checkpoint import Checkpoint, Part
from tensorferry.files.source import Source
from tensorferry.plugin.target import Target
from tensorferry.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tensorferry.plugin.outline import Outline

# Reads a file or folder in whichever format it has.
Opener = Callable[[Source], Checkpoint]


class Format(NamedTuple):
    """A format's row in the registry. Code is named as "module:attribute", and imported only when it is used.

    Attributes:
        name: What `--from`, `--to` and reports call it.
        reader: Its `Reader` or `CompoundReader`, if it can be read.
        writer: Its `Writer`, if it can be written.
        suffixes: The endings of a target's name that choose it.
        magic: If every file of it begins with one of these, other files never reach its reader.
        folders: Whether its reader should be shown folders and archives too.
        prefix_endings: If users name it by a prefix that its files share, what follows that in the file to open.
        keeps: "ties" if one tensor may have two names, and "metadata" if it stores a checkpoint's strings.
        file_name: Its usual name in a model's folder. A format that has one can be written in shards.
        borrowed_suffixes: Another format's endings that it keeps when `--like` gives one of its files.
        extra: The extra of the package that its code needs.
        from_module: A function that describes a PyTorch module, for a format that needs more than its weights.
        table: Its `Table`, if its files are keyed entries that can be streamed.
        specifiers: For a built-in format whose users put words and a colon around a file's name: a function of
            a location and whether it is a target, which gives a `Specifier` or None.
        indexed: Whether its reader finds the tensors without going through them. A remote file of it is then
            read by ranges, and one of any other format is downloaded first.
        files: Whether its reader should be shown single files.
        piece_marks: Text in a file's name, pickled classes or metadata keys, by which it may be one rank's piece
            of a folder in this format. Its reader's `piece_of` is then asked.
    """

    name: str
    reader: str | None = None
    writer: str | None = None
    suffixes: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()
    folders: bool = False
    prefix_endings: tuple[str, ...] = ()
    keeps: tuple[Literal["ties", "metadata"], ...] = ()
    file_name: str | None = None
    borrowed_suffixes: tuple[str, ...] = ()
    extra: str | None = None
    from_module: str | None = None
    table: str | None = None
    specifiers: str | None = None
    indexed: bool = False
    files: bool = True
    piece_marks: tuple[str, ...] = ()


class Reader(NamedTuple):
    """How a format is read.

    Attributes:
        recognise: Whether a source is in this format, by its content. It sees other formats too, so keep it cheap.
        read: Describe the tensors as they are stored, without loading them.
        interpret: Turn what `read` gave into what `convert` and `load` should give, where that differs.
        piece_of: Given a file and what was read from it, the folder of which it is only a piece, if it is one.
    """

    recognise: Callable[[Source], bool]
    read: Callable[[Source], Checkpoint]
    interpret: Callable[[Checkpoint], Checkpoint] | None = None
    piece_of: Callable[[Source, Checkpoint], Source | None] | None = None


class CompoundReader(NamedTuple):
    """A `Reader` for a format that is made of other formats' files. Its `read` is handed a way to open them."""

    recognise: Callable[[Source], bool]
    read: Callable[[Source, Opener], Checkpoint]
    interpret: Callable[[Checkpoint], Checkpoint] | None = None
    piece_of: Callable[[Source, Checkpoint], Source | None] | None = None


class Writer(NamedTuple):
    """How a format is written.

    Attributes:
        write: Lay out the file, and leave the checkpoint as it is. For several files, give a plan for each
            location, and last the one that opens them all.
        read_back: For a format that renames or reshapes as it writes: given what was read back and what was
            written, the former under the names and shapes of the latter. `--verify` compares those.
    """

    write: Callable[[Checkpoint, Target], _core.Plan | Mapping[str, _core.Plan]]
    read_back: Callable[[Checkpoint, Checkpoint], Mapping[str, Tensor]] | None = None


class Family(NamedTuple):
    """A network family's row in the registry. Its hooks apply in whichever file the network is stored.

    Attributes:
        name: What messages call it.
        hooks: Its `FamilyHooks`, as "module:attribute".
        kinds: The kinds of description (`Checkpoint.network["kind"]`) that it is asked about.
        formats: The formats that it is asked about even where they have no description.
    """

    name: str
    hooks: str
    kinds: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()


class FamilyHooks(NamedTuple):
    """What a network family does differently. A hook that returns None leaves the case to the ordinary way.

    Attributes:
        select: `--select`: given a checkpoint and a path, the part there with a description of its own.
        adopt: `--like`: given weights and a template, the weights under the template's names and in its layout.
        outline: `inspect --network`: the layers of a checkpoint. It is asked about every checkpoint.
        resize: `--resize`: given the adopted weights, a template and the target's location, the template with
            the weights' sizes, and the weights with whatever else those sizes need.
        average: Given the plain mean, its sources and their weights, the mean as the family's own tools make it.
    """

    select: Callable[[Checkpoint, str], Checkpoint | None] | None = None
    adopt: Callable[[Checkpoint, Checkpoint], Mapping[str, Part] | None] | None = None
    outline: Callable[[Checkpoint], "Outline | None"] | None = None
    resize: Callable[[Mapping[str, Part], Checkpoint, str], tuple[Mapping[str, Part], Checkpoint]] | None = (
        None
    )
    average: Callable[[Checkpoint, Sequence[Checkpoint], Sequence[float]], Checkpoint] | None = None
