"""Bounds on a trace, far above real use, so that a runaway file is refused before it fills the machine."""

UNPACKED_BYTES = 16 << 30
JSON_VALUE_BYTES = 32 << 20
RANGE_DEPTH = 2_000
PATH_CHARACTERS = 1 << 30
LATEST_NS = 1 << 60
UNCLOSED_NAMES = 100  # with more unclosed ranges of different names on a thread, each is taken for the same one
