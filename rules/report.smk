rule report:
    """Analyse one workload, and write its page, its figures, report.html and its share of the roll-ups."""
    input:
        tables="results/{name}/tables",
        recording=lambda wildcards: plan.recording_inputs(wildcards.name),
        sources=lambda wildcards: plan.source_files(wildcards.name),
    output:
        directory("results/{name}/page"),
    log:
        "results/{name}/logs/report.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        recording=lambda wildcards: plan.recording(wildcards.name),
        key=lambda wildcards: plan.page_key(wildcards.name),
    shell:
        "{params.python:q} -m gapline.pipeline report {wildcards.name:q} {params.recording:q} {input.tables:q}"
        " --out {output:q} 2>&1 | tee {log:q}"


rule roll_up:
    """Write the index, block_sweeps.md, sync_antipatterns.md and results.csv.

    Workloads outside the scope are read from recordings/, so forcing one workload profiles no other.
    """
    input:
        lambda wildcards: expand("results/{name}/page", name=plan.in_scope(wildcards.scope)),
    output:
        directory("results/_roll_ups/{scope}"),
    log:
        "results/_logs/roll_up.{scope}.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        key=lambda wildcards: plan.roll_up_key(wildcards.scope),
    shell:
        "{params.python:q} -m gapline.pipeline roll-up {input:q} --out {output:q} 2>&1 | tee {log:q}"
