"""Making the report: finding its files, reading them, and writing it."""
