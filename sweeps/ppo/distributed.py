"""The learners of one policy, as each of them sees the others."""

import datetime
import math
import os
import socket
from collections.abc import Sequence

import psutil
import torch
import torch.distributed

# From DD-PPO (Wijmans et al., 2020).
DONE_SHARE = 0.6
"""Once this share of the workers have their whole rollout, the others stop."""
LEAST_SHARE = 0.25
"""Of its rollout, what a worker samples in any case."""

# The driver's stall limit ends a hung trial. This only has to be longer.
_TIMEOUT = datetime.timedelta(days=1)


class ProcessGroup:
    """Alone until it has joined others. Every learner must make the same calls in order."""

    def __init__(self, device: torch.device) -> None:
        self.count, self._device, self._rounds = 1, device, 0

    def create_store(self, address: str, count: int) -> int:
        """Open the meeting point on this address alone, and return its port."""
        # Left to itself, TCPStore listens on every interface, whatever address it is given.
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, 0), family=family)
        port: int = listener.getsockname()[1]
        self._store = torch.distributed.TCPStore(
            address, port, count, True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return port

    def init_process_group(
        self, address: tuple[str, int], rank: int, count: int, backend: str
    ) -> None:
        if rank:
            self._store = torch.distributed.TCPStore(*address, count)
        torch.distributed.init_process_group(
            backend, store=self._store, rank=rank, world_size=count, timeout=_TIMEOUT
        )
        self.count = count

    def all_reduce(self, values: Sequence[float]) -> list[float]:
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        torch.distributed.all_reduce(tensor)
        return tensor.tolist()

    def all_reduce_mean(self, tensors: Sequence[torch.Tensor], weight: float) -> None:
        """In place, and in one exchange. The learners' weights must add up to 1."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).mul_(weight)
            torch.distributed.all_reduce(flat)
            _copy_back(flat, tensors)

    def broadcast(self, tensors: Sequence[torch.Tensor]) -> None:
        """In place, give every learner the first one's values."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
            torch.distributed.broadcast(flat, 0)
            _copy_back(flat, tensors)

    def most_have_sampled(self) -> bool:
        """Whether enough learners have sampled their part of this batch. It waits for no one."""
        done = self._store.add("done", 0) - self._rounds * self.count
        return done >= math.ceil(DONE_SHARE * self.count)

    def end_round(self, steps: int) -> int:
        """Wait until all have stopped sampling, and return their steps together."""
        if self.count > 1:
            self._store.add("done", 1)
            self._rounds += 1
        return round(self.all_reduce([steps])[0])


def use_interface_of(address: str) -> None:
    """Gloo would bind to what the host's name resolves to, which on Debian is 127.0.1.1."""
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")


def _copy_back(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
