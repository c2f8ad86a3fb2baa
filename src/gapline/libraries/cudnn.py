"""cuDNN, which other libraries call. So its kernels do not tell in whose terms to advise."""

from gapline.libraries import Library

KERNELS = "cudnn"
OPERATORS = "cudnn|convolution_backward"  # of PyTorch's, those that call it
TRANSPOSES = r"nchwToNhwc|nhwcToNchw"

LIBRARY = Library("cudnn", "cuDNN")
