"""Named ranges around the functions of a running program."""
