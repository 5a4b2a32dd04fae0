"""A run's checkpoints: what they are, which may be ranked, and which saved scores still hold."""
