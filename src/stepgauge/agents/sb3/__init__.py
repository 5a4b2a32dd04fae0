"""Stable-Baselines3: its archives, and its PPO."""
