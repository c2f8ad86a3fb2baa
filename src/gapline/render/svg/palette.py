"""Mid-tones, with a contrast of 3:1 or more against both of GitHub's backgrounds."""

INK = "#737c87"
BLUE = "#3b82d6"
GREEN = "#2d9a5b"
ORANGE = "#c77d14"
RED = "#dd4b4b"
TEAL = "#1a98a6"

ROLE_COLOURS = {"cpu": INK, "library": BLUE, "plain": ORANGE, "tuned": GREEN, "antipattern": RED, "fixed": TEAL}
LANE_COLOURS = {"launch": INK, "blocked": ORANGE, "copy": GREEN, "kernel": BLUE, "idle": RED}
