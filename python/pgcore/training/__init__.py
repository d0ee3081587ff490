"""The training loop, its methods, its callbacks and its files."""
