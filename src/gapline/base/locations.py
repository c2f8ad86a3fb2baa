"""A line of source as traces and findings name it: `file:line`."""

_MOST_DIGITS = 9  # a trace may be anyone's, and a longer number fits no column


def split_location(location: str) -> tuple[str, int]:
    """The file and the line's number. Text that names no line comes back whole, with 0."""
    file, _, number = location.rpartition(":")
    is_a_line = file and number.isdecimal() and len(number) <= _MOST_DIGITS
    return (file, int(number)) if is_a_line else (location, 0)


def file_of(location: str) -> str:
    return split_location(location)[0]
