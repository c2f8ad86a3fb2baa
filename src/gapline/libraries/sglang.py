"""SGLang. Its options are as in its release 1.0, and those of earlier ones are in brackets."""

from gapline.libraries import Library, Server

LIBRARY = Library(
    "sglang",
    "SGLang",
    server=Server(
        frames=r"^sglang/",
        ranges=r"^step\[[A-Z_]+ ",
        scheduling_ahead=r"^sglang/.*(?:event_loop_overlap\w*$|overlap_utils\.py:|tp_worker_overlap_thread\.py:)",
        balancing_experts=r"^sglang/srt/eplb/eplb_manager\.py:",
        to_schedule_ahead="Start SGLang without `--disable-overlap-schedule`.",
        to_use_graphs="Start SGLang without `--disable-decode-cuda-graph` (`--disable-cuda-graph`).",
        to_use_larger_graphs="Raise SGLang's `--cuda-graph-max-bs-decode` (`--cuda-graph-max-bs`) to this batch size.",
        to_balance_experts="Start SGLang with `--enable-eplb`.",
    ),
)
