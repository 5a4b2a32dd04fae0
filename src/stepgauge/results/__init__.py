"""What stepgauge saves: one versioned format for every kind of result."""
