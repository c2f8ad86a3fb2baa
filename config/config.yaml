# gapline's configuration. Every key is optional, and a key on the command line wins: --config mode=replay

mode: auto          # auto: profile if there is a GPU, and else replay recordings/. Or live, or replay.
processes: 3        # fresh processes in which each workload is timed
time_limit_s: 300   # for each of those processes, and for the one under the profiler
counters: false     # add Nsight Compute's counters to each recording that has none

# Other parameters for the inputs of a harness workload in workloads/.
workloads:
  # vec_add: {n: 1e6}

# Plain scripts and commands. Each gets a page and a target, such as reports/train.
commands:
  # train:
  #   run: python train.py --batch {batch} --samples {samples}
  #   grid:
  #     batch: [32, 64]
  #     samples: [1e4, 100_000]
  # solver: ./build/solver --steps 100
