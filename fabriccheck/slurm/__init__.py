"""The prolog and its baseline."""
