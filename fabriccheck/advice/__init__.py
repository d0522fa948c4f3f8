"""The settings solver."""
