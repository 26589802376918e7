"""PDNN's networks: `model` is what they are, and `keys`, `state_dict` and `nnet1` are the ways to store one."""
