# snakemake --profile profiles/slurm reports/all. It needs gapline's extra "slurm", and a folder that all nodes share.
executor: slurm
jobs: 32
latency-wait: 30

default-resources:  # add slurm_account and slurm_partition here if your cluster asks for them
  mem_mb: 4000
  runtime: 30

# Only this rule gets a GPU. Slurm keeps its jobs apart, so they need no gpu_slot and run side by side.
set-resources:
  profile:
    gpu: 1  # on a cluster of several models, name one too, as in gpu_model: a100
    gpu_slot: 0
    mem_mb: 16000
    runtime: 60
set-threads:
  profile: 4
