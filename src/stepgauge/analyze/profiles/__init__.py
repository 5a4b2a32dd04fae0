"""Saved profiles: where the time went, when the GPU was idle, and what changed."""
