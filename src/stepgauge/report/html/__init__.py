"""One offline HTML report. `sections/` turn `ReportData` into blocks, and `page` turns blocks into HTML."""
