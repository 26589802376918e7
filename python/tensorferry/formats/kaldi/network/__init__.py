"""Kaldi's networks, apart from their files and from PyTorch.

`records` is what a model is, and `stored` is its JSON. `layers`, `nnet1` and `widths` say what components mean.
`nodes`, `descriptors`, `config` and `graph` give nnet2 and nnet3 their graph. `hooks` offers `outline` and `resizing`.
"""
