"""PDNN: `file` reads and writes its parameters, and `network` says what their keys mean."""
