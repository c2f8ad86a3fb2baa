"""Embeds passages with Sentence Transformers, which by default reads each batch's embeddings back."""

import random
from collections.abc import Callable
from tempfile import TemporaryDirectory

from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertModel, BertTokenizer

PATTERN = "readback_in_loop"


def build(fixed: bool) -> Callable[[], object]:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"word{number}" for number in range(2000))]
    with TemporaryDirectory() as folder:
        BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
        BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=4)).save_pretrained(folder)
        model = SentenceTransformer(folder, device="cuda", local_files_only=True)
    passages = [" ".join(random.choices(words[5:], k=random.randint(40, 62))) for _ in range(192)]

    def step() -> object:
        embeddings = model.encode(passages, batch_size=64, convert_to_tensor=fixed)  # cause
        return embeddings.cpu().numpy() if fixed else embeddings

    return step
