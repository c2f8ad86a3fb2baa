rule counters:
    """With `counters: true`, run a workload's main kernels under Nsight Compute, and add that to its recording."""
    input:
        lambda wildcards: plan.recording_inputs(wildcards.name, counted=False),
    output:
        directory("results/{name}/counted"),
    log:
        "results/{name}/logs/counters.log",
    conda:
        "nsys.yaml"
    resources:
        gpu_slot=1,
    params:
        python=plan.python,
        recording=lambda wildcards: plan.recording(wildcards.name, counted=False),
        time_limit_s=lambda wildcards: plan.time_limit_s(wildcards.name),
    shell:
        "{params.python:q} -m gapline.pipeline counters {wildcards.name:q} {params.recording:q} --out {output:q}"
        " --time-limit-s {params.time_limit_s} 2>&1 | tee {log:q}"
