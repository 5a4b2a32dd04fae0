"""rsl_rl: the checkpoints of every release, and its runners."""
