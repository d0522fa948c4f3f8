"""The one error that users are meant to see."""


class InputError(Exception):
    """Bad usage or input. The message names the file, the line and the remedy; the command exits 2."""
