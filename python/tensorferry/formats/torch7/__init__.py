"""Torch7: `file` reads and writes its serialisation, and `network` says what its modules mean."""
