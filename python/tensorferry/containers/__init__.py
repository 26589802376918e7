"""Structures that several formats share: zip archives, pickles, NumPy arrays and shard indexes."""
