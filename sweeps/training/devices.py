"""This module chooses the torch device of a learner, and explains why a GPU cannot be used."""

import ray
import torch


def choose_device() -> tuple[torch.device, str | None]:
    """Return the GPU that Ray reserved for this process if torch can use it, or else the CPU.

    The second value is the likely cause if a reserved GPU cannot be used, and otherwise None.
    """
    if not ray.get_gpu_ids():
        return torch.device("cpu"), None
    return usable_gpu()


def usable_gpu() -> tuple[torch.device, str | None]:
    """Try a computation on the first visible GPU, and return that GPU and None if it works.

    Otherwise return the CPU, and a message with the likely cause.
    """
    if torch.version.cuda is None and torch.version.hip is None:
        cause = f"torch {torch.__version__} is a CPU build. Install a CUDA build of torch."
    elif not torch.cuda.is_available():
        cause = f"torch finds no CUDA device. Check that nvidia-smi works.{_older_build_hint()}"
    else:
        try:
            # Ray shows a worker only its own GPU, so that GPU is always cuda:0.
            (torch.ones(1, device="cuda:0") * 2).item()
            return torch.device("cuda:0"), None
        except RuntimeError as error:
            cause = f"CUDA fails with: {str(error).splitlines()[0]}{_older_build_hint()}"
    return torch.device("cpu"), cause


def gpu_uuid(device: torch.device) -> str | None:
    """Return a GPU's UUID, which unlike its index is unique in a cluster. The CPU has none."""
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else None


def _older_build_hint() -> str:
    """Return advice to install a CUDA 12 build of torch, or "" unless this build is newer.

    `pip install torch` takes a build for CUDA 13, which dropped older drivers and GPUs.
    """
    if not (cuda := torch.version.cuda) or int(cuda.partition(".")[0]) < 13:
        return ""
    release = torch.__version__.partition("+")[0]
    return (
        f" This torch is built for CUDA {cuda}, which needs driver 580 and a GPU newer than the "
        f"V100. The cu126 build works with older ones: install torch=={release}+cu126 from "
        "PyTorch's own index."
    )
