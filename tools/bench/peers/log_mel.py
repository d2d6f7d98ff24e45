"""Whisper's log-mel in torch, for the peers that leave features to the user."""

import torch
from media_data import RATE
from transformers.audio_utils import mel_filter_bank

WINDOW = torch.hann_window(400)
FILTERS = torch.tensor(mel_filter_bank(201, 80, 0, 8000, RATE, "slaney", "slaney").T).float()


def log_mel(wave: torch.Tensor, by_hand: bool, out: torch.Tensor | None = None) -> torch.Tensor:
    """Whisper and transformers transform all 30 s. `by_hand` leaves out the silent frames."""
    padded = torch.nn.functional.pad(wave, (0, 400 if by_hand else 30 * RATE - len(wave)))
    spectrum = torch.stft(padded, 400, 160, window=WINDOW, return_complex=True)[:, :3000]
    power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
    logs = (FILTERS @ power).clamp_(min=1e-10).log10_()
    least = max(logs.max().item() - 8, -10)
    out = torch.empty(80, 3000) if out is None else out
    out[:, : logs.shape[1]] = logs.clamp_(min=least).add_(4).div_(4)
    out[:, logs.shape[1] :] = (least + 4) / 4
    return out
