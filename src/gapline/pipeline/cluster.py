"""Applies a cluster's profile to the measuring rules, whatever a module has named them."""

from typing import Any

_MEASURING = ("time", "profile")


def schedules_gpus(workflow: Any) -> bool:
    """Whether the profile asks a scheduler for the GPU of the measuring rules. Call it before they are defined."""
    given, renamed = workflow.resource_settings, workflow.modifier.modify_rulename
    asked = given.overwrite_resources.get(renamed("time")) or given.overwrite_resources.get("time", {})
    if "gpu_slot" not in asked or not ("gpu" in asked or "gres" in asked):
        return False
    for rule in (rule for rule in _MEASURING if renamed(rule) != rule):
        for by_rule in (given._parsed_overwrite_resources, given._parsed_overwrite_threads):
            if rule in by_rule:
                by_rule.setdefault(renamed(rule), by_rule[rule])
    return True
