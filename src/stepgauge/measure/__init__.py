"""The benchmarking library: measurements, recorders and back ends."""
