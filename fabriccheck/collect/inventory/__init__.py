"""Reading inventories and host lists, a file per format."""
