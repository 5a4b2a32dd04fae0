"""Choosing among checkpoints: which episodes to ask for, and what they prove. It knows no simulator."""
