"""Reading job logs."""
