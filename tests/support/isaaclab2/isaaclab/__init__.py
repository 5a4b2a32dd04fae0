"""A stand-in for Isaac Lab 2.x, which needs Kit and a GPU. It has the parts that the adapter calls, and the traps."""
