"""mjlab."""
