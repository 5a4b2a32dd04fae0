"""skrl 1.4 and 2: its checkpoints, and its runner."""
