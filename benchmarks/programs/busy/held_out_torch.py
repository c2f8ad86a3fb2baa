"""PyTorch programs that tuned nothing."""

import torch
from record import shows
from torch import nn
from torch_steps import Attention, images, inference, mlp, random, training, with_tf32

BF16, HALF = torch.bfloat16, torch.float16


@shows("full_precision")
def autoencoder(fixed):
    return with_tf32(training(mlp(3072, 1536, 256, 1536, 3072), random(8192, 3072)), fixed)


@shows("full_precision")
def nearest_neighbours(fixed):
    points, queries = random(65536, 384), random(4096, 384)
    return with_tf32(lambda: (queries @ points.T).argmax(1), fixed)


@shows("full_precision")
def decoder_layer(fixed):
    layer = nn.TransformerDecoderLayer(1024, 16, 4096, batch_first=True).cuda()
    return with_tf32(training(layer, random(16, 256, 1024), random(16, 384, 1024)), fixed)


@shows("unfused_attention")
def long_attention(fixed):
    return inference(Attention(1024, 8, fixed, causal=True).cuda().to(BF16), random(2, 4096, 1024, dtype=BF16))


@shows("unfused_attention")
def narrow_heads(fixed):
    return training(Attention(384, 12, fixed).cuda(), random(64, 576, 384), autocast=HALF)


@shows("unfused_attention")
def multihead_weights(fixed):
    layer, x = nn.MultiheadAttention(1024, 16).cuda().to(BF16), random(1024, 24, 1024, dtype=BF16)
    return inference(lambda: layer(x, x, x, need_weights=not fixed))


@shows("unfused_optimizer")
def embedding_adam(fixed):
    model = nn.Sequential(nn.Embedding(200_000, 512), mlp(512, 1024, 64)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), **{"fused": True} if fixed else {})
    return training(model, torch.randint(200_000, (8192,), device="cuda"), optimizer=optimizer)


@shows("unfused_optimizer")
def bfloat16_adamw(fixed):
    model = mlp(*[6144] * 7).to(BF16)
    optimizer = torch.optim.AdamW(model.parameters(), **{"fused": True} if fixed else {})
    return training(model, random(2048, 6144, dtype=BF16), optimizer=optimizer)


@shows("layout_conversion")
def plain_convolutions(fixed):
    layers = (part for _ in range(6) for part in (nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.ReLU()))
    return training(*images(nn.Sequential(*layers), fixed, 32, 64, 160, 160), autocast=BF16)


@shows("unfused_elementwise")
def focal_loss(fixed):
    def loss(logits, target):
        p = torch.sigmoid(logits)
        right = p * target + (1 - p) * (1 - target)
        return (-((1 - right) ** 2) * torch.log(right + 1e-6)).mean()

    return inference(torch.compile(loss) if fixed else loss, random(1 << 26), random(1 << 26).sigmoid())


@shows("unfused_elementwise")
def written_out_gelu(fixed):
    class Gelu(nn.Module):
        def forward(self, x):
            return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x * x * x)))

    model = nn.Sequential(nn.Linear(1024, 4096), Gelu(), nn.Linear(4096, 1024)).cuda().to(BF16)
    return training(torch.compile(model) if fixed else model, random(32768, 1024, dtype=BF16))
