"""Libraries' models that tuned nothing."""

import torch
from record import shows
from torch_steps import images, inference, training, with_tf32
from torchvision import models

BF16, HALF = torch.bfloat16, torch.float16


@shows("layout_conversion")
def resnet34_half(fixed):
    return inference(*images(models.resnet34().eval(), fixed, 128, 3, 256, 256, dtype=HALF))


@shows("layout_conversion")
def googlenet_half(fixed):
    model = models.googlenet(aux_logits=False, init_weights=False).eval()
    return inference(*images(model, fixed, 192, 3, 224, 224, dtype=HALF))


@shows("layout_conversion")
def regnet_autocast(fixed):
    return training(*images(models.regnet_x_800mf(), fixed, 128, 3, 224, 224), autocast=BF16)


@shows("layout_conversion")
def vgg11_batch_norm(fixed):
    model = models.vgg.make_layers(models.vgg.cfgs["A"], batch_norm=True)
    return training(*images(model, fixed, 128, 3, 128, 128), autocast=HALF)


@shows("full_precision")
def llama_float32(fixed):
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 2, "num_attention_heads": 8}
    with torch.device("cuda"):
        model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=4096, **sizes))
    return with_tf32(training(model, torch.randint(4096, (8, 768), device="cuda")), fixed)


@shows("unfused_attention")
def gpt2_eager(fixed):
    import transformers

    config = transformers.GPT2Config(n_layer=2, vocab_size=4096, attn_implementation="sdpa" if fixed else "eager")
    return training(
        transformers.GPT2Model(config).cuda(), torch.randint(4096, (12, 1024), device="cuda"), autocast=BF16
    )
