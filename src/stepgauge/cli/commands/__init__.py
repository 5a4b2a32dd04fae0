"""One module a command: `configure(parser)` declares its flags and `run(args)` gives its exit code."""
