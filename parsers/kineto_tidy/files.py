"""Tells the user's Python files from libraries', by their paths alone.

torch.profiler gives a file's path below its sys.path entry, so site-packages is seldom part of it.
"""

import re
import sys

# Packages that a PyTorch program often has in its stacks. Any other is taken for the user's.
_LIBRARIES = """
    IPython PIL _distutils_hack _pytest absl accelerate aiohttp albumentations anyio apex attr axolotl bitsandbytes
    botocore catalyst click colossalai comet_ml composer cupy cupyx cv2 datasets debugpy decorator deepspeed detectron2
    dgl diffusers dill distutils e3nn einops espnet evaluate fairscale fairseq fastai fastapi fbgemm_gpu ffcv filelock
    fire flash_attn flashinfer fsspec functorch fvcore google gpytorch grpc gym gymnasium h5py huggingface_hub hydra
    ignite imageio ipykernel jax jinja2 joblib jupyter_client kornia librosa liger_kernel lightning lightning_fabric
    lightning_utilities loguru matplotlib megatron mlflow mmcv mmdet mmengine mmseg monai mpi4py msgspec multiprocess
    nemo networkx numba numpy nvidia nvtx omegaconf open_clip opt_einsum optree optuna packaging pandas peft
    pkg_resources pluggy psutil pyarrow pydantic pyro pytest pytorch3d pytorch_lightning ray regex requests rich
    safetensors scipy segmentation_models_pytorch sentence_transformers sentencepiece setuptools sglang six skimage
    sklearn soundfile speechbrain stable_baselines3 starlette sympy tensorboard tensorboardX tensordict tensorflow
    tensorrt tiktoken timm tokenizers torch torch_geometric torch_scatter torch_sparse torch_tensorrt torchao torchaudio
    torchcodec torchdata torchmetrics torchrec torchrl torchtext torchtune torchvision tornado tqdm traitlets
    transformer_engine transformers triton trl typeguard typer typing_extensions ultralytics unsloth urllib3 uvicorn
    vllm wandb webdataset wrapt xformers yaml zmq
"""
_PACKAGES = sys.stdlib_module_names | {*_LIBRARIES.split(), "gapline"}
# Any other file at the top is the user's, though a package has its name, as `evaluate.py`.
_MODULES = sys.stdlib_module_names | {"decorator", "ipykernel_launcher", "six", "typing_extensions"}
_INSTALLED = re.compile(
    r"(?:.*/)?(?:(?:site|dist)-packages|lib/python[\d.]+t?)/(.*)|.*/(torch/.*|(?:vllm|sglang)/\w+/.*)"
)
# What has no source that the user wrote, such as <frozen runpy> and the code that compilers generate.
_GENERATED = re.compile(r"^<(?!ipython-input)|torchinductor|torch_compile_cache|\.triton/")
# Kineto leaves a backslash bare, so JSON makes a tab of the one in jobs\train.py.
_BARE_BACKSLASHES = str.maketrans({"\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})


def describe(path: str, scripts: set[str]) -> tuple[str, bool]:
    """The file's name, and whether it is the user's own. `scripts` are the files that were run as programs."""
    path = path.translate(_BARE_BACKSLASHES).replace("\\", "/").removeprefix("./")
    top = path.partition("/")[0].removesuffix(".py")
    is_known = top in (_PACKAGES if "/" in path else _MODULES)
    if not is_known and (installed := _INSTALLED.fullmatch(path)):
        return installed[1] or installed[2], False
    shadows = path in scripts and "/" not in path and top in sys.stdlib_module_names  # such as profile.py
    return path, (shadows or not is_known) and not _GENERATED.search(path)
