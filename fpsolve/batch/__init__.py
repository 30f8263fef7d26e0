"""The case file, the run and the command line."""
