"""Libraries' models that the rules were tuned on."""

import torch
from record import shows
from torch_steps import images, inference, random, training, with_tf32
from torchvision import models

BF16, HALF = torch.bfloat16, torch.float16


@shows("layout_conversion")
def resnet50_half(fixed):
    return inference(*images(models.resnet50().eval(), fixed, 96, 3, 224, 224, dtype=HALF))


@shows("layout_conversion")
def resnet18_autocast(fixed):
    return training(*images(models.resnet18(), fixed, 192, 3, 224, 224), autocast=BF16)


@shows("layout_conversion")
def resnet50_autocast(fixed):
    return training(*images(models.resnet50(), fixed, 96, 3, 224, 224), autocast=HALF)


@shows("layout_conversion")
def resnet18_float32(fixed):
    return training(*images(models.resnet18(), fixed, 128, 3, 224, 224))


@shows("layout_conversion")
def vgg_half(fixed):
    return inference(*images(models.vgg.make_layers(models.vgg.cfgs["D"]), fixed, 64, 3, 224, 224, dtype=HALF))


@shows("layout_conversion")
def efficientnet_half(fixed):
    return inference(*images(models.efficientnet_b0().eval(), fixed, 160, 3, 224, 224, dtype=HALF))


@shows("full_precision")
def vit_float32(fixed):
    return with_tf32(
        inference(models.VisionTransformer(224, 16, 3, 12, 768, 3072).cuda().eval(), random(48, 3, 224, 224)), fixed
    )


@shows("unfused_attention")
def bert_eager(fixed):
    import transformers

    config = transformers.BertConfig(num_hidden_layers=2, attn_implementation="sdpa" if fixed else "eager")
    return training(transformers.BertModel(config).cuda(), torch.randint(999, (48, 512), device="cuda"), autocast=BF16)
