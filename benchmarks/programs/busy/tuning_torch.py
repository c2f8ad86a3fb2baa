"""PyTorch programs that the rules were tuned on."""

import torch
from record import shows
from torch import nn
from torch_steps import Attention, images, inference, mlp, random, training, with_tf32

BF16, HALF = torch.bfloat16, torch.float16


@shows("full_precision")
def wide_mlp(fixed):
    return with_tf32(training(mlp(2048, 4096, 4096, 1024), random(2048, 2048)), fixed)


@shows("full_precision")
def narrow_mlp(fixed):
    return with_tf32(training(mlp(128, 128, 128, 128), random(262144, 128)), fixed)


@shows("full_precision")
def odd_widths(fixed):
    return with_tf32(training(mlp(1001, 1503, 999), random(8191, 1001)), fixed)


@shows("full_precision")
def few_rows(fixed):
    return with_tf32(inference(mlp(8192, 8192, 8192, 8192), random(48, 8192)), fixed)


@shows("full_precision")
def encoder_layer(fixed):
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()
    return with_tf32(training(layer, random(32, 256, 512)), fixed)


@shows("full_precision")
def batched_products(fixed):
    a, b = random(256, 512, 64), random(256, 64, 512)
    return with_tf32(lambda: a @ b @ a, fixed)


@shows("full_precision")
def graphed_mlp(fixed):
    step, graph = with_tf32(inference(mlp(1024, 2048, 2048, 512), random(4096, 1024)), fixed), torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(graph):
        step()
    return lambda: (step, graph.replay())


@shows("unfused_attention")
def attention_half(fixed):
    return inference(Attention(1024, 16, fixed).cuda().half(), random(8, 2048, 1024, dtype=HALF))


@shows("unfused_attention")
def attention_short(fixed):
    return training(Attention(768, 12, fixed).cuda().to(BF16), random(256, 197, 768, dtype=BF16))


@shows("unfused_attention")
def attention_causal(fixed):
    return training(Attention(1024, 8, fixed, causal=True, dropout=0.1).cuda(), random(8, 1024, 1024), autocast=BF16)


@shows("unfused_attention")
def attention_float32(fixed):
    return training(Attention(512, 8, fixed).cuda(), random(8, 1024, 512))


def _optimised(kind, width, layers, **options):
    model = mlp(*[width] * layers)
    return training(model, random(64, width), autocast=None, optimizer=kind(model.parameters(), 1e-5, **options))


@shows("unfused_optimizer")
def adamw_foreach(fixed):
    return _optimised(torch.optim.AdamW, 4096, 7, **{"fused": True} if fixed else {})


@shows("unfused_optimizer")
def adam_small_tensors(fixed):
    return _optimised(torch.optim.Adam, 2048, 12, **{"fused": True} if fixed else {})


@shows("layout_conversion")
def group_norm_blocks(fixed):
    blocks = (part for _ in range(4) for part in (nn.Conv2d(128, 128, 3, padding=1), nn.GroupNorm(32, 128), nn.SiLU()))
    return training(*images(nn.Sequential(*blocks), fixed, 16, 128, 96, 96), autocast=BF16)


@shows("unfused_elementwise")
def torch_chain(fixed):
    def gated(x, gate):
        return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x**3))) * torch.sigmoid(gate)

    return inference(torch.compile(gated) if fixed else gated, random(1 << 25), random(1 << 25))


@shows("unfused_elementwise")
def torch_normalise(fixed):
    def normalise(x, scale):
        centred = x - x.mean(-1, keepdim=True)
        return (centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * scale + 1).relu()

    x, scale = random(16384, 2048, dtype=HALF), random(2048, dtype=HALF)
    return inference(torch.compile(normalise) if fixed else normalise, x, scale)


class _Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.up, self.down = nn.Parameter(torch.ones(1024)), nn.Linear(1024, 5632), nn.Linear(2816, 1024)

    def forward(self, x):
        wide = x.float()
        normal = self.scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        gate, value = self.up(normal).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * value)


@shows("unfused_elementwise")
def gated_blocks(fixed):
    model = nn.Sequential(_Gated(), _Gated()).cuda().to(BF16)
    return training(torch.compile(model) if fixed else model, random(16384, 1024, dtype=BF16))
