"""`rankreg demo`: generated scans on which every command of the manual can be tried."""
