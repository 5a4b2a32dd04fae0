"""One offline page. `sections/` turn `ReportData` into blocks, and `page` turns blocks into HTML."""
