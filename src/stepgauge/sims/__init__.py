"""Adapters that put each simulator behind the seam in `stepgauge.protocols`."""
