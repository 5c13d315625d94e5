"""This package trains with stock RLlib, on the config that `rllib.config` names.

Of its modules, only `trainer.py` and `problem.py` can be imported without RLlib and torch.
"""
