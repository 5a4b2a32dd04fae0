"""Keeping the last seconds of failed episodes, and of successful ones to set beside them."""
