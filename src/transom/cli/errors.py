"""The failure that a command reports in one line."""


class CommandError(Exception):
    """Something that the user can mend. The message gives the cause and a remedy."""
