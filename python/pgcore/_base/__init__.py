"""What everything else stands on: the core's loader, checks, files, the machine and ranks."""
