rule parse:
    """Save a recording's tidy tables as Parquet, for your own analysis: snakemake --cores 1 results/NAME/tables"""
    input:
        lambda wildcards: plan.recording_inputs(wildcards.name),
    output:
        directory("results/{name}/tables"),
    log:
        "results/{name}/logs/parse.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        recording=lambda wildcards: plan.recording(wildcards.name),
        key=lambda wildcards: plan.code_key(),
    shell:
        "{params.python:q} -m gapline tables {params.recording:q} --out {output:q} 2>&1 | tee {log:q}"
