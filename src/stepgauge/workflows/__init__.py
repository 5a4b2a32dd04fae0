"""What each command does, as a function: start jobs, read their results, analyse them."""
