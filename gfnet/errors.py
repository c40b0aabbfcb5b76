"""The error that users see."""


class GfnetError(Exception):
    """A fault that the user can mend. Its message names the cause."""
