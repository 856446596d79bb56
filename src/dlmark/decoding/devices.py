"""Moving small tables between the host and the device, with as few waits as possible."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def sent(array: NDArray[Any], device: torch.device) -> Tensor:
    """CUDA stages the copy at once, so the host need not wait for the work that is queued."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def fetched(parts: list[Tensor]) -> list[Any]:
    """In one transfer, as float32, which holds every token's id."""
    flat = torch.cat([part.float().flatten() for part in parts]).cpu().numpy()
    pieces = np.split(flat, list(accumulate(part.numel() for part in parts)))
    return [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=False)]


def widest_float(device: torch.device) -> type[np.floating[Any]]:
    return np.float32 if device.type == "mps" else np.float64
