"""What Isaac Lab and mjlab have in common: torch envs built from managers, and configs made of objects."""
