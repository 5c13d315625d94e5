"""These tests check the advice for NCCL's errors, and that RLlib lets us avoid NCCL."""

import inspect

import pytest

from sweeps.training.nccl import explain

START = "NCCL error in: NCCLUtils.cpp:94, unhandled system error, NCCL version 2.29.7\n"


@pytest.mark.parametrize(
    ("last", "advice"),
    [
        ("Failed to bind NVLink SHARP (NVLS) Multicast memory", "Set NCCL_NVLS_ENABLE=0"),
        ("Error while creating shared memory segment /dev/shm/nccl-a", "--shm-size"),
        ("socketStartConnect: Connect to 10.0.0.2<4711> failed", "NCCL_SOCKET_IFNAME"),
        ("Duplicate GPU detected : rank 0 and rank 1", "the same GPU"),
        ("", "NCCL_DEBUG=INFO"),
    ],
)
def test_an_error_becomes_one_line_with_its_cause_and_the_way_out(last, advice):
    sentence = explain(f"{START}ncclSystemError: A call failed. \nLast error:\n{last}")
    assert f"{last or 'A call failed'}. " in sentence and advice in sentence
    assert "\n" not in sentence


def test_rllib_lets_us_choose_its_learners_backend_and_interface():
    from ray.rllib.core.learner.learner_group import LearnerGroup, RLlibBackendExecutor
    from ray.train.torch import TorchConfig

    why = "build_algorithm starts the learners with a subclass of RLlibBackendExecutor."
    assert "= RLlibBackendExecutor(" in inspect.getsource(LearnerGroup), why
    assert "initialization_hook" in inspect.signature(RLlibBackendExecutor.start).parameters, why
    assert "backend" in inspect.signature(TorchConfig).parameters, why
