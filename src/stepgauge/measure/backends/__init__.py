"""Views of a benchmark's result in the formats that dashboards read."""
