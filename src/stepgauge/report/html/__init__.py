"""One offline page. `sections/` turn `Material` into blocks, and `page` turns blocks into HTML."""
