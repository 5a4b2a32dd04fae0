"""Whether a policy works in plain MuJoCo, and which change restores it if it does not."""
