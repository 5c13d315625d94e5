"""Which device a learner gets, and the proof of it."""

import ray
import torch


def choose_device() -> tuple[torch.device, str | None]:
    """The GPU that Ray reserved, if torch can use it. Otherwise the CPU, and the likely cause."""
    if not ray.get_gpu_ids():
        return torch.device("cpu"), None
    return usable_gpu()


def usable_gpu() -> tuple[torch.device, str | None]:
    if torch.version.cuda is None and torch.version.hip is None:
        cause = f"torch {torch.__version__} is a CPU build. Install a CUDA build of torch."
    elif not torch.cuda.is_available():
        cause = f"torch finds no CUDA device. Check that nvidia-smi works.{_other_build()}"
    else:
        try:
            # Ray shows a worker only its own card, so that card is always cuda:0.
            (torch.ones(1, device="cuda:0") * 2).item()
            return torch.device("cuda:0"), None
        except RuntimeError as error:
            cause = f"CUDA fails with: {str(error).splitlines()[0]}{_other_build()}"
    return torch.device("cpu"), cause


def _other_build() -> str:
    """CUDA 13 dropped older drivers and cards, and is what `pip install torch` takes."""
    if not (cuda := torch.version.cuda) or int(cuda.partition(".")[0]) < 13:
        return ""
    release = torch.__version__.partition("+")[0]
    return (
        f" This torch is built for CUDA {cuda}, which needs driver 580 and a card newer than the "
        f"V100. The cu126 build works with older ones: install torch=={release}+cu126 from "
        "PyTorch's own index."
    )


def gpu_uuid(device: torch.device) -> str | None:
    """Return a GPU's UUID, which unlike its index is unique in a cluster. The CPU has none."""
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else None
