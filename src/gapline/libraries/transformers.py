"""Hugging Face's Transformers."""

from gapline.libraries import Library

GENERATING = r"transformers/generation/"
MODEL = r"/modeling_\w+\.py:"
BITSANDBYTES_KERNELS = r"\bk(?:gemm_4bit|DequantizeBlockwise|dequant_mm|Int8VectorQuant)"

LIBRARY = Library("transformers", "Transformers")
