"""The one exception that the demo reports without a traceback."""


class DemoError(Exception):
    """Says what failed and what to do."""
