"""Speed, measured as a ratio to a peer in the same run."""
