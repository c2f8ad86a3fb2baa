"""Lightning, under either of its package names."""

from typing import TYPE_CHECKING

from gapline.libraries import Advice, Library

if TYPE_CHECKING:
    from gapline.steps.profile import StepProfile

FRAMES = r"^(?:pytorch_)?lightning\w*/"
LOGGING = r"lightning\w*/(?:pytorch/)?(?:core/module\.py:(?:\w+\.)?log(?:_dict)?$|trainer/connectors/logger_connector/)"
TRAINING = r"lightning\w*/(?:pytorch/)?loops/"
MOVING_A_BATCH = r"lightning\w*/.*:(?:\w+\.)?move_data_to_device$"

LIBRARY = Library("lightning", "Lightning", logging=LOGGING)

ADVICE = {
    "logging_in_loop": (
        Advice(
            "Put the call under `if batch_idx % 50 == 0:`, which holds at least once in every epoch. Lightning "
            "handles each value in each call of `log` or `log_dict`, though it writes only the latest, every 50 "
            "steps. Leave out of that any value that a callback or scheduler monitors, or whose mean over the epoch "
            "you need.",
            frames=LOGGING,
        ),
    ),
    "launch_bound": (
        Advice(
            "Lightning's Trainer runs the backward pass and the optimiser itself, so no one CUDA graph can hold this "
            "step. gapline fix tries a graph each for the forward and the backward pass, which saves a part of this.",
            "trainer",
        ),
    ),
    "pageable_copy": (
        Advice(
            "Lightning moves each batch to the GPU. Make the `DataLoader` with `pin_memory=True`, and it no longer "
            "waits. {capturing}",
            ".*",
            frames=MOVING_A_BATCH,
        ),
    ),
}


def may_refuse_to_fuse(step: "StepProfile") -> bool:
    """It raises for a fused optimiser beside mixed precision and clipping."""
    return bool(step.kernels.named("LpNorm|[cC]lamp").any() and step.kernels.named("BFloat16|Half|bf16|f16").any())
