"""Running a piece of work in another process, on this machine or a cluster."""
