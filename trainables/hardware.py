"""Picks the device and the precision from what the machine has."""

import functools

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@functools.cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where it is quicker than float32. Emulated, it is several times slower."""
    if device.type == "cuda":
        quicker = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        cpu = torch.cpu.get_capabilities()
        # Intel's AVX-512 multiplies bfloat16 at half the rate of float32; its AMX is quick.
        quicker = cpu.get("amx_bf16" if "Intel" in cpu["cpu_name"] else "avx512_bf16", False)
    return torch.bfloat16 if quicker else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, fast_dtype(device) == torch.bfloat16)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies without making a GPU wait for the host."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
