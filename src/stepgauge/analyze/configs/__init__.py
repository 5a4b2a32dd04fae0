"""How runs' settings differ."""
