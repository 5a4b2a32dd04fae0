"""What a benchmark records of the machine while it runs."""
