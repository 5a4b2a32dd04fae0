"""Gymnasium's registered envs."""
