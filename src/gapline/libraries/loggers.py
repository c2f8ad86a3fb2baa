"""The packages that do nothing in a step but log."""

from gapline.libraries import Library

LIBRARY = Library("loggers", "A logger", logging=r"^(?:tensorboardX|wandb|mlflow|neptune|comet_ml|aim)/")
