"""An example format of two files: NAME.toc lists the tensors, and NAME.data holds their bytes.

This module has only the row, so that listing the formats does not import the code.
"""

from tensorferry.plugin import Format

FORMAT = Format(
    "bundle",
    reader="tensorferry_bundle.files:READER",
    writer="tensorferry_bundle.files:WRITER",
    suffixes=(".toc",),
    magic=(b"BUNDLE 1\n",),
    prefix_endings=(".toc",),
)
