"""The benchmarks, as they run inside a worker."""
