rule export:
    """Export the trace to SQLite, scrub it, and pack it with the timings as a recording.

    The rules counters and parse ask for this. The rule report exports what it needs itself, many at once.
    """
    input:
        "results/{name}/profiled",
    output:
        directory("results/{name}/recording"),
    log:
        "results/{name}/logs/export.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
    shell:
        "{params.python:q} -m gapline.pipeline export {wildcards.name:q} {input:q}"
        " --out {output:q} 2>&1 | tee {log:q}"
