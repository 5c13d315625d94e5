"""This module lets the learners of one trial exchange values through `torch.distributed`."""

import datetime
import math
import os
import socket
from collections.abc import Sequence

import psutil
import torch
import torch.distributed

# Both values are from decentralised PPO, or DD-PPO (Wijmans et al., 2020).
PREEMPTION_THRESHOLD = 0.6
"""Once this fraction of the learners have their whole rollout, the others stop sampling."""
MIN_ROLLOUT_FRACTION = 0.25
"""A learner samples at least this fraction of its rollout before it can be preempted."""

# The driver's stall limit ends a hung trial. This timeout only has to be longer than that.
_TIMEOUT = datetime.timedelta(days=1)


class ProcessGroup:
    """A ProcessGroup connects one learner to the other learners that train the same policy.

    Until `init_process_group` is called, the group has one member and exchanges nothing. Every
    learner must make the same calls in the same order.
    """

    def __init__(self, device: torch.device) -> None:
        self.count, self._device, self._rounds = 1, device, 0

    def create_store(self, address: str, count: int) -> int:
        """Start the TCP store through which `count` learners find each other, and return its port.

        Only the learner of rank 0 calls this. The store listens on `address` alone.
        """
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
        """Join a `torch.distributed` group of `count` learners, as the learner with this `rank`.

        `address` is the host and port of the TCP store through which they find each other.
        `backend` names torch's communication library, such as "gloo" or "nccl".
        """
        if rank:
            self._store = torch.distributed.TCPStore(*address, count)
        torch.distributed.init_process_group(
            backend, store=self._store, rank=rank, world_size=count, timeout=_TIMEOUT
        )
        self.count = count

    def all_reduce(self, values: Sequence[float]) -> list[float]:
        """Return the sum of each value over all learners."""
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        torch.distributed.all_reduce(tensor)
        return tensor.tolist()

    def all_reduce_mean(self, tensors: Sequence[torch.Tensor], weight: float) -> None:
        """Replace each tensor in place with its weighted mean over all learners, in one exchange.

        `weight` is this learner's weight in the mean. The learners' values of it must add up to 1.
        """
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).mul_(weight)
            torch.distributed.all_reduce(flat)
            _copy_back(flat, tensors)

    def broadcast(self, tensors: Sequence[torch.Tensor]) -> None:
        """Overwrite each tensor in place with the values of the learner of rank 0."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
            torch.distributed.broadcast(flat, 0)
            _copy_back(flat, tensors)

    def most_have_sampled(self) -> bool:
        """Return whether so many learners have their part of a batch that the rest should stop.

        That takes the fraction `PREEMPTION_THRESHOLD` of them. The call does not block.
        """
        done = self._store.add("done", 0) - self._rounds * self.count
        return done >= math.ceil(PREEMPTION_THRESHOLD * self.count)

    def end_round(self, steps: int) -> int:
        """Wait until all learners have stopped sampling a batch, and return their total of steps.

        `steps` is the number of environment steps that this learner sampled.
        """
        if self.count > 1:
            self._store.add("done", 1)
            self._rounds += 1
        return round(self.all_reduce([steps])[0])


def use_interface_of(address: str) -> None:
    """Make Gloo and NCCL use the network interface with this IP address, unless one is set.

    Gloo would otherwise bind to the address of the host's name, which on Debian is 127.0.1.1.
    """
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")


def _copy_back(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    """Copy consecutive parts of `flat` into the tensors from which it was concatenated."""
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
