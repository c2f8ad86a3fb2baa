rule report:
    """Export, parse and analyse what changed, and draft its page, its figures, report.html and the roll-ups.

    A replay starts here. Workloads outside the scope are read from recordings/, so forcing one profiles no other.
    """
    input:
        lambda wildcards: plan.news(wildcards.scope),
    output:
        touch("results/_drafted/{scope}"),  # publishing removes it, as this job itself tells which pages are due
    log:
        "results/_logs/report.{scope}.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        key=plan.pages_key,
    shell:
        "{params.python:q} -m gapline.pipeline report {input:q} 2>&1 | tee {log:q}"
