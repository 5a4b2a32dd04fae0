"""Readers for what a training run leaves on disk."""
