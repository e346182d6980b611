"""Self-contained HTML pages that let a person check a result."""
