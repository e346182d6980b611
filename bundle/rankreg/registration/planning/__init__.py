"""What is measured about a pair, and the rules that make a plan of it."""
