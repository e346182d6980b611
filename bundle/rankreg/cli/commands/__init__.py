"""A module for each command: its `ABOUT` line, the `SHARED` options that it takes, its own `arguments`, and `run`."""
