# Not "gpu", which Slurm takes as a request; and not in a profile, since any --resources would drop it.
workflow.register_resource("gpu_slot", 1)


rule profile:
    """Check each variant, time it without the profiler in several fresh processes, and run it under nsys in one more.

    The raw trace holds the whole environment, so it stays in results/.
    """
    output:
        directory("results/{name}/profiled"),
    log:
        "results/{name}/logs/profile.log",
    conda:
        "nsys.yaml"
    threads: plan.all_cores  # other jobs would disturb the host's times
    resources:
        gpu_slot=1,
    params:
        python=plan.python,
        processes=plan.settings.processes,
        time_limit_s=lambda wildcards: plan.time_limit_s(wildcards.name),
        key=lambda wildcards: plan.measuring_key(wildcards.name),
    shell:
        "{params.python:q} -m gapline.pipeline profile {wildcards.name:q} --out {output:q}"
        " --processes {params.processes} --time-limit-s {params.time_limit_s} 2>&1 >>{log:q} | tee -a {log:q}"
