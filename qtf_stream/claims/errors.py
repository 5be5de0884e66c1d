"""The error that a user's mistake raises."""


class InputError(ValueError):
    """The options, or the input as a whole, cannot be used. The message says what to do."""
