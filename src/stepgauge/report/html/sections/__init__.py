"""Each module has a function that gives its part of the report, which is empty when there is nothing to show."""
