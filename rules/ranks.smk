# A report on a folder of ranks, each parsed as a job of its own: snakemake --cores 8 results/_ranks/FOLDER/report
from gapline.pipeline import ranks


rule parse_rank:
    """Turn one rank's trace into tidy tables."""
    input:
        lambda wildcards: ranks.traces_of(wildcards.folder, wildcards.member),
    output:
        directory("results/_ranks/{folder}/tables/{member}"),
    log:
        "results/_ranks/{folder}/logs/{member}.log",
    wildcard_constraints:
        member="[^/]+",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        key=lambda wildcards: plan.code_key(),
    shell:
        "{params.python:q} -m gapline tables --out {output:q} -- {wildcards.folder:q}/{wildcards.member:q}"
        " 2>&1 | tee {log:q}"


rule report_ranks:
    """Join the ranks' tables, and report on the whole job. The links leave out the tables of removed traces."""
    input:
        lambda wildcards: [
            f"results/_ranks/{wildcards.folder}/tables/{member}" for member in ranks.members(wildcards.folder)
        ],
    output:
        directory("results/_ranks/{folder}/report"),
    log:
        "results/_ranks/{folder}/logs/report.log",
    conda:
        "nsys.yaml"
    params:
        python=plan.python,
        key=lambda wildcards: plan.code_key(),
    shell:
        "mkdir -p {output:q}/ranks && ln -sr {input:q} {output:q}/ranks"
        " && {params.python:q} -m gapline report {output:q}/ranks --out {output:q} 2>&1 | tee {log:q}"
