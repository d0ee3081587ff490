"""Collectors for Python environments, which step them in this process or in workers."""
