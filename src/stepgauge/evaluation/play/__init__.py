"""Watching a checkpoint act, afresh or as it did in a saved evaluation."""
