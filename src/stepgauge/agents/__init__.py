"""Checkpoints, the policies in them, and training, for each RL library in `registry`."""
