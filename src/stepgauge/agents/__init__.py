"""Checkpoints, the policies in them, and training with rsl_rl."""
