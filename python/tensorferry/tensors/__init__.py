"""One lazy tensor: its dtypes, its encodings, and its way to and from NumPy and PyTorch."""
