"""`python -m rankreg` is the `rankreg` command."""

from rankreg.cli import run

run()
