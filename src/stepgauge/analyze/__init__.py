"""Answers drawn from saved files. Nothing here needs a simulator or torch."""
