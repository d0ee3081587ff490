"""The environments that run in the core."""
