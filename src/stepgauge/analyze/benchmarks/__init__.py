"""Saved benchmarks: their launches and cells, regressions, history and sweeps."""
