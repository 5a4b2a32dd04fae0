"""rl_games: its checkpoints, and its runner."""
