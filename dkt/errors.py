"""The errors that dkt raises."""


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""
