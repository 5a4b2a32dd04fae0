"""Gauge-Excavator: slew to a dig site and lift one full bucket out of soil of unknown strength."""
