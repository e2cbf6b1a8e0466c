"""The error that a failed check raises."""


class Violation(Exception):
    """The plugin has broken a rule of its API. The message says how, and what to do instead."""
