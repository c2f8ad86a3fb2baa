"""Phrases that several pages share."""

import math
import re
from collections.abc import Mapping
from typing import Any

from gapline.base.text import code, prose
from gapline.base.units import number, percent, plural

Case = Mapping[Any, Any]


def paragraphs(docstring: str) -> str:
    """A docstring as markdown, in which its `code` and its paragraphs are the only markup."""

    def spans(paragraph: str) -> str:
        parts = re.split(r"`+([^`]+)`+", " ".join(paragraph.split()))
        return "".join(code(part) if index % 2 else prose(part) for index, part in enumerate(parts))

    return "\n\n".join(map(spans, re.split(r"\n\s*\n", docstring.strip())))


def machine_name(gpu: str) -> str:
    return prose(gpu) if gpu else "a machine with no GPU"


def provenance(manifest: Mapping[str, Any]) -> str:
    machine = manifest["machine"]
    driver = f" (driver {prose(machine['driver'])}, CUDA {prose(machine['cuda'])})" if machine["gpu"] else ""
    return f"{machine_name(machine['gpu'])}{driver} on {manifest['date']}"


def process_count(manifest: Mapping[str, Any]) -> str:
    return plural(max(len(case["samples_ns"]) for case in manifest["cases"]), "fresh process", "fresh processes")


def relative_speed(ratio: float) -> str:
    if abs(math.log(ratio)) < 0.01:
        return "as fast"
    return f"{number(ratio)} times as fast" if ratio > 1 else f"{number(1 / ratio)} times as slow"


def clearly_faster(case: Case, other: Case) -> bool:
    return bool(case["high_ns"] < other["low_ns"])


def speed_against(case: Case, other: Case) -> str:
    """Such as "2.1 times as fast as `x`". It says so where the intervals leave the order open."""
    speed = relative_speed(other["median_ns"] / case["median_ns"])
    settled = speed == "as fast" or clearly_faster(case, other) or clearly_faster(other, case)
    return f"{speed} as {code(other['variant'])}{'' if settled else ' (their intervals overlap)'}"


def rate_and_share(case: Case, precision: str) -> str:
    """The case's rate against whichever ceiling bounds it, or nothing if the workload declares no amounts."""
    if math.isnan(case["share"]):
        return ""
    if case["share"] == case["bytes_share"]:
        return f"{number(case['bytes_per_s'] / 1e9)} GB/s, {percent(case['share'])} of the copy bandwidth"
    return f"{number(case['flops_per_s'] / 1e12)} TFLOP/s, {percent(case['share'])} of the {precision} ceiling"
