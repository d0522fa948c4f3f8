"""Typed records of what nodes showed, and the snapshot format."""
