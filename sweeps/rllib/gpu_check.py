"""This module tries a trial's GPUs, and NCCL between them, before RLlib builds its learners.

RLlib crashes on a GPU that torch cannot use, and waits for half an hour if NCCL hangs. With several
learners, the check runs in processes of its own, which are killed afterwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import ray

from sweeps.training import nccl
from sweeps.training.actors import ActorHandle, get_all, in_bundle
from sweeps.training.devices import choose_device
from sweeps.training.rendezvous import Rendezvous, use_node_interface
from sweeps.training.trainer import Bundle


class GpuCheck(NamedTuple):
    """A GpuCheck says why a trial cannot use its GPUs or NCCL, and which backend it is to use."""

    gpu_fault: str | None = None
    nccl_fault: str | None = None
    backend: str = "gloo"


def check_gpus(bundles: Sequence[Bundle]) -> GpuCheck:
    """Try the GPU of each learner's bundle, and then NCCL if each learner has a whole GPU."""
    if len(bundles) == 1:
        return GpuCheck(choose_device()[1])
    probes = [
        ActorHandle(_Probe, in_bundle(index), gpus=bundle.gpus)
        for index, bundle in enumerate(bundles)
        if bundle.gpus
    ]
    try:
        faults = get_all([probe.call(lambda each: each.gpu_fault) for probe in probes], "learner")
        # NCCL refuses two learners on one GPU.
        if any(faults) or any(bundle.gpus != 1 for bundle in bundles):
            return GpuCheck(next(filter(None, faults), None))
        fault = nccl.known_fault() or _try_nccl(probes)
        return GpuCheck(None, fault, "gloo" if fault else "nccl")
    finally:
        for probe in probes:
            probe.kill()


class _Probe(Rendezvous):
    """A _Probe stands in for one learner, on the device that the learner would get."""

    def __init__(self) -> None:
        device, self.gpu_fault = choose_device()
        super().__init__(device)
        use_node_interface()

    def host_store(self, count: int) -> tuple[str, int]:
        """Start the store through which `count` probes meet, and return its host and port."""
        host = ray.util.get_node_ip_address()
        return host, self.create_store(host, count)


def _try_nccl(probes: Sequence[ActorHandle[_Probe]]) -> str | None:
    """Connect the probes over NCCL, and return None or why that failed."""
    count = len(probes)
    (address,) = get_all([probes[0].call(_Probe.host_store, count)], "learner")
    return nccl.wait_for_start(
        [
            probe.call(_Probe.init_process_group, address, rank, count, "nccl")
            for rank, probe in enumerate(probes)
        ]
    )
