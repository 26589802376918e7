"""FSMN keyword spotters. They are stored in the files of Kaldi and PyTorch, so there is only a `network`."""
