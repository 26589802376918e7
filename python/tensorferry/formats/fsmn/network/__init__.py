"""FSMN networks: `model` is what they are, and `state_dict`, `nnet1` and `config` are how they are stored."""
