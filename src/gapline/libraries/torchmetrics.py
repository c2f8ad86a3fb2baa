"""TorchMetrics."""

from gapline.libraries import Library

CHECKING = r"torchmetrics/.*:\w*_validation$"

LIBRARY = Library("torchmetrics", "TorchMetrics", checking=CHECKING)
