"""The error that bad input raises."""


class InputError(ValueError):
    """Input that podfit cannot use. The message names the file, the object and the field, where there are any."""
