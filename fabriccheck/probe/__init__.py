"""Runs on the nodes: standard library only, Python 3.6+. It reads, and never judges or changes a node."""
