"""This module logs a policy as an MLflow model, registers it, and fetches a registered one.

MLflow loads such a model with `sweeps.policy`, so it needs no Ray, and holds no code or pickle.
"""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from sweeps.config.keys import DEFAULTS
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, first_lines
from sweeps.storage.checkpoints import Weights, spaces_in
from sweeps.storage.policy import SavedPolicy, save_policy
from sweeps.storage.recommendation import POLICY
from sweeps.storage.run_folder import output_folder
from sweeps.tracking import mlflow_database

_LOADER = "sweeps.policy"
"""Every stored model names this module, so its `_load_pyfunc` must never move."""
_DIGEST_TAG = "weights"


def log_policy(client: Any, run_id: str, policy: SavedPolicy) -> Any:
    """Log a policy of our own PPO as a model of an MLflow run, and return that `LoggedModel`.

    If the run has a model with these weights already, that one is returned.
    """
    import mlflow.pyfunc
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    run, digest = client.get_run(run_id), policy.weights.digest()
    experiment = run.info.experiment_id
    found = client.search_logged_models([experiment], f"tags.{_DIGEST_TAG} = '{digest}'")
    model = next((each for each in found if each.source_run_id == run_id), None)
    model = model or client.create_logged_model(experiment, POLICY, run_id, {_DIGEST_TAG: digest})
    if model.status == "READY":
        return model
    # MLflow would test an example by loading the model, and so import the user's model here.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with tempfile.TemporaryDirectory() as folder:
        save_policy(Path(folder, POLICY), policy)
        mlflow.pyfunc.save_model(
            Path(folder, "model"),
            loader_module=_LOADER,
            data_path=Path(folder, POLICY),
            mlflow_model=Model(run_id=run_id, model_id=model.model_id),
            signature=_signature(policy.weights),
            # traffic-sweeps is left out, since pip would install whatever has that name on PyPI.
            pip_requirements=["numpy"],
        )
        client.log_model_artifacts(model.model_id, str(Path(folder, "model")))
    if model.model_id not in {each.model_id for each in run.outputs.model_outputs}:
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    return client.finalize_logged_model(model.model_id, "READY")


def register(client: Any, model: Any, name: str) -> str:
    """Register a logged model as the next version of `name`, and return its `models:/` URI."""
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    with _as_default(client.tracking_uri):
        created = client.create_model_version(
            name, model.model_uri, model.source_run_id, model_id=model.model_id
        )
    return f"models:/{name}/{created.version}"


@contextlib.contextmanager
def fetched(model_uri: str) -> Iterator[Path]:
    """Yield a temporary copy of the policy's folder in the MLflow model with this `models:/` URI.

    The registry is that of MLflow's tracking URI if one is set, and otherwise the database in the
    default output folder.

    Raises:
        BadInput: The model cannot be found or fetched.
    """
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    import mlflow
    from mlflow.exceptions import MlflowException

    uri, output = mlflow.get_tracking_uri(), output_folder(DEFAULTS["output_dir"])
    way_out = "To name its MLflow, set MLFLOW_TRACKING_URI as `sweeps export --register` prints it."
    if not mlflow.is_tracking_uri_set():
        if not (output / mlflow_database.DATABASE).exists():
            raise BadInput(f"{output} has no MLflow database to hold {model_uri}. {way_out}")
        uri = mlflow_database.open_client(None, output).tracking_uri
    with tempfile.TemporaryDirectory() as folder:
        try:
            with _as_default(uri):
                mlflow.artifacts.download_artifacts(model_uri, dst_path=folder)
        except (MlflowException, OSError) as error:
            cause = without_secrets(first_lines(error)).rstrip(".")
            raise BadInput(f"MLflow cannot fetch {model_uri}: {cause}. {way_out}") from None
        if not (policy := Path(folder, "data", POLICY)).is_dir():
            raise BadInput(f"{model_uri} is not a sweep's policy. Load it with MLflow itself.")
        yield policy


@contextlib.contextmanager
def _as_default(uri: str) -> Iterator[None]:
    """Make `uri` MLflow's global tracking URI within the block.

    The registry looks a logged model up there, and not at the URI of the client that asks.
    """
    import mlflow

    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)


def _signature(weights: Weights) -> Any:
    """Return a signature that takes an observation for each agent, and gives an action for each."""
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    observation: tuple[int, ...]
    action: tuple[int, ...]
    if weights.kind == "scorer":  # It takes any number of phases.
        observation, action, is_continuous = (-1, len(weights["direct"])), (), False
    else:
        spaces = spaces_in(weights)
        observation, action = spaces.observation.shape, spaces.action.shape or ()
        is_continuous = isinstance(spaces.action, Box)
    inputs = TensorSpec(np.dtype(np.float32), (-1, *observation))
    outputs = TensorSpec(np.dtype(np.float32 if is_continuous else np.int64), (-1, *action))
    return ModelSignature(Schema([inputs]), Schema([outputs]))
