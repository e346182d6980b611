"""`python -m rankreg` is the `rankreg` command."""

from rankreg.cli import run

if __name__ == "__main__":  # a cohort's workers import this module too
    run()
