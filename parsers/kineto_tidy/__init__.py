"""From the JSON that torch.profiler writes, by way of its library Kineto, to the tidy tables."""
