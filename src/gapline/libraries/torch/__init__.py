"""PyTorch."""

from gapline.libraries import Library

INDUCTOR_KERNELS = r"^triton_(?:poi|red|per|tem)_"

DATA_LOADER = r"torch/utils/data/dataloader\.py:"
LOADER_WORKERS = rf"{DATA_LOADER}_MultiProcessingDataLoaderIter\.|{DATA_LOADER}_(?:try_)?get_data$"
LOADER_RANGE = "enumerate(DataLoader)#"
WORKERS_RANGE = f"{LOADER_RANGE}_MultiProcessingDataLoaderIter"
COMPILING = r"torch/_dynamo/convert_frame\.py:"
COMPILED_CODE = r"torch/_dynamo/eval_frame\.py:(?:_TorchDynamoContext|OptimizedModule|compile_wrapper)"
CHECKING_A_DISTRIBUTION = r"torch/distributions/distribution\.py:(?:Distribution\.)?(?:__init__|_validate_sample)$"
SAVING = r"torch/serialization\.py:"

LIBRARY = Library(
    "torch",
    "PyTorch",
    kernels=rf"(?<![\w:])(?:at|at_cuda_detail|c10)::|{INDUCTOR_KERNELS}",  # and not `heat::step`
    dispatching=r"^torch/",
    compiling=COMPILING,
    loading=r"^torch/utils/data/",
    logging=r"^torch/utils/tensorboard/",
)
