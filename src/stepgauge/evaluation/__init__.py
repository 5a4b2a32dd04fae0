"""Scoring policies on a live simulator, inside a worker."""
