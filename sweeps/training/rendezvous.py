"""This module lets the learners of one trial find each other and join a torch process group."""

import datetime
import os
import socket

import psutil
import ray
import torch
import torch.distributed

# The driver's stall limit ends a hung trial. This timeout only has to be longer than that.
_TIMEOUT = datetime.timedelta(days=1)


class Rendezvous:
    """A Rendezvous joins the learner on `device` to the `torch.distributed` group of its trial.

    `count` is the number of learners in the group, which is 1 until this one has joined.
    """

    def __init__(self, device: torch.device) -> None:
        self.count, self._device = 1, device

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
        `backend` names torch's communication library, such as "gloo" or "nccl". This returns
        after a first exchange, because NCCL connects only then.
        """
        if rank:
            self._store = torch.distributed.TCPStore(*address, count)
        torch.distributed.init_process_group(
            backend, store=self._store, rank=rank, world_size=count, timeout=_TIMEOUT
        )
        self.count = count
        torch.distributed.all_reduce(first := torch.zeros(1, device=self._device))
        first.item()  # On a GPU, only reading the result waits for the exchange.


def use_node_interface() -> None:
    """Make Gloo and NCCL use the network interface of this Ray node, unless one is set.

    Gloo would otherwise bind to the address of the host's name, which on Debian is 127.0.1.1.
    """
    address = ray.util.get_node_ip_address()
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
