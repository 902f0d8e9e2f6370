class BadInput(Exception):
    """A user error. Its message is self-contained: the file, the problem and the fix."""


class BadRecord(Exception):
    """What is wrong with one record. The caller adds the file and the line."""
