"""Bounds on an inventory, far above real use. docs/inventory.md states them."""

MAX_INVENTORY_BYTES = 32 * 2**20
MAX_LINES = 1_000_000
MAX_HOSTS = 100_000  # of an inventory, and of one range
MAX_NAMES = 1_000_000  # from all ranges together, counting a host each time it is named
MAX_NAME_LENGTH = 253
MAX_GROUPS = 20_000
MAX_DEPTH = 50  # of YAML, and of Ansible's groups
MAX_YAML_VALUES = 2_000_000  # counting what an alias stands for each time it is used
CHARACTERS_PER_VALUE = 50  # a longer text counts as several values
