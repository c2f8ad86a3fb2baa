"""The one error that reading a trace raises."""


class TraceError(Exception):
    """A trace cannot be read. The message names the cause and the fix."""
