"""Figures of training curves, each with a CSV of everything in it."""
