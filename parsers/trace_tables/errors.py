"""The error that reading a trace raises."""


class TraceError(Exception):
    """A trace cannot be read. The message names the cause and the fix."""


class EmptyTrace(TraceError):
    """A whole file in which the profiler recorded nothing. Beside other traces it is passed over."""
