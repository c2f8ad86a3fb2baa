"""Facts about Python's hooks, for the line marks and the search for steps alike."""

from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR

TOOL_IDS = (4, 3, 2)  # of sys.monitoring. 4 and 3 have no customary owner, and 2 is for profilers
RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
