"""This process's place in a job of several ranks."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

# The innermost launcher first: srun may start mpirun, and either may start torchrun.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_SLURMS_OWN_STEPS = 0xFFFFFFF0


class Rank(NamedTuple):
    number: int
    size: int


def rank() -> Rank | None:
    distributed = sys.modules.get("torch.distributed")
    with suppress(AttributeError, RuntimeError, ValueError):
        if distributed and distributed.is_initialized():  # torch.multiprocessing.spawn sets no variables
            return Rank(distributed.get_rank(), distributed.get_world_size())
    # A batch script, or salloc's shell, is task 0 of all that were asked for, though srun has started none.
    step = os.environ.get("SLURM_STEP_ID", "")
    before_srun = "SLURM_JOB_ID" in os.environ and not (step.isdecimal() and int(step) < _SLURMS_OWN_STEPS)
    for names in _VARIABLES[:-1] if before_srun else _VARIABLES:
        number, size = (os.environ.get(name, "") for name in names)
        if number.isdecimal() and size.isdecimal() and int(number) < int(size):
            return Rank(int(number), int(size))
    return None
