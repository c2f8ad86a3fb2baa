# Profiles every workload and writes reports/: snakemake --cores 1 reports/all

from snakemake.utils import min_version

from gapline.base.errors import exit_on_error
from gapline.pipeline.plan import Plan

min_version("9.27")

with exit_on_error():
    plan = Plan(workflow, config)

if workflow.is_main_process:
    logger.warning(plan.announcement)


wildcard_constraints:
    name=plan.name_pattern,
    scope=f"all|{plan.name_pattern}",


onstart:
    with exit_on_error():
        plan.start()


include: "rules/publish.smk"
include: "rules/profile.smk"
include: "rules/export.smk"
include: "rules/counters.smk"
include: "rules/parse.smk"
include: "rules/report.smk"
include: "rules/ranks.smk"


# A rule in an included file cannot make itself the default.
workflow.default_target = "reports/all"
