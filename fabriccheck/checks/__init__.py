"""The checks, a file per area. A check is a small function whose docstring is its manual."""
