"""Training curves, and the evaluations that are laid over them."""
