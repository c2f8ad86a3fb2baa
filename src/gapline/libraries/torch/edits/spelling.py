"""How PyTorch writes copies and waits."""

from gapline.edits.spelling import Spelling

SPELLING = Spelling(
    "torch",
    arrays="torch",
    array_type="torch.Tensor",
    downloads=frozenset({".cpu"}),
    uploads=frozenset({".cuda", ".to", "torch.tensor", "torch.as_tensor"}),
    waits=frozenset({"torch.cuda.synchronize", "torch.accelerator.synchronize"}),
    in_numpy="{0}.cpu().numpy()",
    detached="{0}.detach()",
    copied="{0}.detach().clone()",
    summed="{0}.detach().double()",
    lacks_float64=r"\bmps\b|torch\.accelerator",
    summed_narrowly="{0}.detach().float()",
)
