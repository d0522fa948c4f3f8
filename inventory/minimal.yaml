# The least that an inventory needs. SSH settings come from ~/.ssh/config.
hosts:
  - gpu[01-04].cluster.example
