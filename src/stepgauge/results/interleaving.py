"""What the processes of `ab --interleave` agree on: where they meet, and what a launch saves."""

LINK = ".turns"
"""A link in a launch's folder to the coordinator's socket. `bench step` takes turns if it finds one."""

PAIR = "interleaved_pair"
"""In `benchmark_info`, the name that the two launches of a pair share."""

CHECKSUMS, MAGNITUDES = "checksum/", "magnitude/"
"""With a signal's name, lists of samples that have its CRC-32 and its sum of absolute values for each step."""
