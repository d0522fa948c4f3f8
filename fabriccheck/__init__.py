"""A preflight checker for the RDMA fabric of GPU clusters."""

__version__ = "0.1.0"
