"""The exception that is shown to users."""


class InputError(ValueError):
    """The user's input is invalid. The message names the cause."""
