"""A policy and its critics: their description, their weights and their exports."""
