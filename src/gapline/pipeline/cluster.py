"""Applies a cluster's profile to the measuring rule, whatever a module has named it."""

from typing import Any

_MEASURING = "profile"


def schedules_gpus(workflow: Any) -> bool:
    """Whether the profile asks a scheduler for the GPU of the measuring rule. Call it before that is defined."""
    given, renamed = workflow.resource_settings, workflow.modifier.modify_rulename(_MEASURING)
    asked = given.overwrite_resources.get(renamed) or given.overwrite_resources.get(_MEASURING, {})
    if "gpu_slot" not in asked or not ("gpu" in asked or "gres" in asked):
        return False
    for by_rule in (given._parsed_overwrite_resources, given._parsed_overwrite_threads):
        if _MEASURING in by_rule:
            by_rule.setdefault(renamed, by_rule[_MEASURING])
    return True
