"""Transcribes clips with torchaudio, through a front end that hands its features over on the host."""

from collections.abc import Callable

import torch
import torchaudio

PATTERN = "round_trip"


def build(fixed: bool) -> Callable[[], object]:
    mel = torchaudio.transforms.MelSpectrogram(16_000, n_fft=512, hop_length=160, n_mels=80).cuda()
    model = torchaudio.models.Wav2Letter(input_type="mfcc", num_features=80).cuda().eval()
    clips = torch.randn(32, 160_000).cuda()

    def front_end(waves: torch.Tensor) -> torch.Tensor:
        features = mel(waves).log1p().contiguous()
        return features if fixed else features.cpu()  # cause

    @torch.no_grad()
    def step() -> object:
        return model(front_end(clips).cuda()).argmax(1)  # cause

    return step
