"""Whether a training was sound, and if not, when and how it failed."""
