"""Errors, files, processes and other ground that every layer stands on."""
