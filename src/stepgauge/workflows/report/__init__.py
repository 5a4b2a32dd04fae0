"""Making the page: finding its files, reading them, and writing it."""
