"""vLLM. Its options are as in its release 0.36."""

from gapline.libraries import Library, Server

LIBRARY = Library(
    "vllm",
    "vLLM",
    server=Server(
        frames=r"^vllm/",
        ranges=r"^execute_(?:\d+_)?(?:context|new)_\d",
        scheduling_ahead=r"^vllm/.*(?:async_scheduler\.py:|worker/gpu/async_utils\.py:|step_with_batch_queue$)",
        balancing_experts=r"^vllm/distributed/eplb/",
        to_schedule_ahead="Start vLLM with `--async-scheduling`.",
        to_use_graphs="Start vLLM without `--enforce-eager`.",
        to_use_larger_graphs="Raise vLLM's `--max-cudagraph-capture-size` to the number of tokens in these steps.",
        to_balance_experts="Start vLLM with `--enable-eplb`.",
    ),
)
