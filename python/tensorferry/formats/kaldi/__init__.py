"""Kaldi: `file` reads and writes its models and tables, and `network` says what their layers mean."""
