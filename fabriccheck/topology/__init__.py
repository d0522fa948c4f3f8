"""PCI paths and routes of one node."""
