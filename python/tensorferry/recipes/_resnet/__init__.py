"""Torch7's ImageNet ResNets: `structure` works out which one a tree is, and `weights` renames its tensors."""
