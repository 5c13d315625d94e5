"""This module holds the report's labels with their units, and the explanations of its words.

`Explainer` finds the words that a part of the page uses for the first time, so that the part can
end with their meanings.
"""

import re

from sweeps.evaluation.recommendation_text import travellers
from sweeps.evaluation.verdict_text import display_name
from sweeps.problems import Objective
from traffic_env.signals.priority import VEHICLE_CLASSES

_MEASURES = {
    "delay_s": "Mean delay (s)",
    "vehicle_delay_s": "Mean delay of vehicles (s)",
    "person_delay_s": "Mean delay per person (s)",
    "delay_p95_s": "Delay that 5% exceed (s)",
    "waiting_s": "Mean time standing (s)",
    "longest_wait_s": "Longest wait (s)",
    "stops": "Stops (per vehicle)",
    "vehicles": "Vehicles (per episode)",
    "walkers": "Pedestrians (per episode)",
    "arrived": "Arrivals (per episode)",
    "unfinished": "Trips unfinished (per episode)",
    "never_let_in": "Unable to enter (per episode)",
    "teleports": "Teleports (per episode)",
    "collisions": "Collisions (per episode)",
    "co2_kg": "CO₂ (kg per episode)",
    "fuel_kg": "Fuel (kg per episode)",
    "throughput_per_hour": "Throughput (vehicles per hour)",
    "total_vehicle_delay_h": "Total delay (vehicle-hours)",
    "return": "Return (reward per episode)",
}
_UNITS = {"_s": "s", "_m": "m", "_mps": "m/s", "_mps2": "m/s²", "steps": "steps"}
"""This gives a key's or a measure's unit, by the ending of its name."""
_KEY_UNITS = {
    "ppo.train_batch_size": "steps",
    "ppo.minibatch_size": "observations",
    "ppo.num_epochs": "passes",
    "model.hidden": "neurons per layer",
}
_KEYS = {
    "ppo.lr": "The learning rate: how far each update moves the policy's weights.",
    "ppo.lr_final_fraction": "The share of the learning rate that is left at the end of training.",
    "ppo.gamma": "The discount factor: how far ahead the policy looks. Nearer to 1 is further.",
    "ppo.lambda_": "How much training trusts later rewards over its own forecast of them.",
    "ppo.entropy_coeff": "How strongly training rewards the policy for trying varied actions.",
    "ppo.clip_param": "How much one update may change the probability of an action.",
    "ppo.vf_loss_coeff": "The weight that training gives to forecasting the reward.",
    "ppo.vf_clip_param": "The squared error of that forecast beyond which training ignores it.",
    "ppo.kl_coeff": "The weight of the penalty on changing the policy in one update.",
    "ppo.kl_target": "The change of the policy per update at which that penalty aims.",
    "ppo.grad_clip": "The largest gradient that one update may use.",
    "ppo.train_batch_size": "The steps of experience in one update of the policy.",
    "ppo.minibatch_size": "The observations that each part of an update uses.",
    "ppo.num_epochs": "How often an update passes over the same experience.",
    "model.hidden": "The sizes of the layers of the policy's neural network.",
    "model.activation": "The function that each neuron of the policy applies.",
    "model.memory": "The size of the policy's memory of earlier steps.",
    "model.init": "The policy from which training starts.",
    "model.lean": "How strongly the policy prefers to keep a green when training starts.",
    "scenario.reward": "The feedback from which the policy learns.",
    "scenario.observation": "What the policy sees of the traffic.",
    "scenario.decision_s": "The time between two decisions of the controller.",
    "scenario.yellow_s": "The length of a yellow.",
    "scenario.min_green_s": "The shortest green that is allowed.",
    "scenario.max_green_s": "The longest green that is allowed while someone waits.",
    "scenario.max_red_s": "The longest red that is allowed while someone waits.",
    "scenario.reach_m": "How far before a light its sensors see.",
    "scenario.phase_order": "Whether the greens may come in any order, or only in the plan's.",
    "scenario.priority": "As how many vehicles one vehicle of a class counts for the controller.",
    "scenario.scale": "The factor by which the amount of traffic is multiplied.",
    "budget.steps": "The steps for which each trial trains.",
    "finals.episodes": "The number of traffic seeds on which the finals score each controller.",
}
_WORDS = {
    "Controller": "A method of making the decisions, such as when each traffic light turns green.",
    "Delay": "The time that one trip takes beyond what it would on empty roads with no stops.",
    "Mean return": "The sum of the environment's rewards over one episode.",
    "95% interval": "The range in which the true value very probably lies, given that traffic "
    "varies by chance. A difference whose interval does not include 0 is unlikely to be chance.",
    "Actuated control": "Signals that extend a green for as long as loop detectors, which are "
    "wires in the road, report that vehicles keep arriving.",
    "Max-pressure": "A rule that gives green to the movements that would let the most traffic go.",
    "Retimed plan": "Today's fixed-time signal plan, with green times computed for the traffic.",
    "Learned policy": "A neural network that was trained by trial and error in simulation "
    "(reinforcement learning) to make the decisions.",
    "Existing plan": "The signal programs in the scenario's files, which stand for today's.",
    "Existing control": "How the environment is controlled today.",
    "SUMO's own drivers": "Every car is driven as a human would drive it, as it is today.",
    "SUMO's drivers under the same limits": "Automated cars that drive like humans, but keep their "
    "lane and accelerate no harder than the learned policy may.",
    "Full throttle": "Automated cars that always accelerate, unless safety makes them brake.",
    "Metering rule": "Automated cars that hold back their lane while the on-ramp is jammed.",
    "Random actions": "A controller that chooses every action by chance.",
    "Light": "All the signals of one junction.",
    "Vehicle-hours": "The delays of all vehicles, added up.",
    "Sweep": "This whole experiment, which trained, tuned and compared the controllers.",
    "SUMO": "The traffic simulator from which all these figures come.",
    "Limit": "The worst value that this sweep was told to accept for a measure.",
    "Longest wait": "The longest total time for which any one traveller stood still.",
    "Episode": "One simulation of the whole period.",
    "Traffic seed": "The number that fixes the chance events of an episode. Controllers are "
    "compared seed by seed (paired), so that they meet the same traffic.",
    "Training seed": "The number that fixes the chance events of one training run.",
    "Baseline": "A controller that is not learned, with which the learned policy is compared.",
    "Tuned": "Its parameters were adjusted by trying them in simulation.",
    "Finals": "The last stage, which scores the controllers on traffic that no earlier stage used.",
    "Finalist": "A setting that is trained again for the finals.",
    "Search": "The first stage, which tries settings for training the policy.",
    "Trial": "One training run of the search.",
    "Key": "An option of the sweep, named as it is typed in a command.",
    "Setting": "One combination of values for the searched keys.",
    "The defaults": "The setting in which no key was searched.",
    "Winner": "The setting that trained the best policies. A baseline may still be better.",
    "Objective": "The measure by which the controllers are ranked.",
    "Evaluation": "A test of a policy during its training, on a few fixed traffic seeds.",
    "Step": "One decision of the controller.",
    "Weights": "The numbers in a neural network, which training changes.",
    "Pruned": "Stopped early, because it was behind the other trials.",
    "Fine-tuning": "A stage after the search, in which an evolution strategy (CMA-ES) adjusts a "
    "few of the best policy's weights to improve the objective directly.",
    "Pareto front": "The trials that no other beats on one objective without losing on another.",
    "Phase": "A set of movements that have green at the same time.",
    "Cycle": "The time until a light shows the same green again.",
    "Offset": "The time within the cycle at which a light's first green begins.",
    "Teleports": "The times that SUMO moved a stuck vehicle ahead.",
    "Locks up": "Traffic jams for good, so that many travellers never arrive.",
    "PPO": "Proximal policy optimisation, the algorithm that trains the policy.",
    "ONNX": "A file format for neural networks, which many tools can run.",
    "MLflow": "The tool that records every training run, and in which models can be registered.",
    "Bottleneck": "The activity that takes the most computing time.",
    "Observation": "What the policy sees of the traffic, and the work of computing it.",
    "Inference": "The work of choosing actions with the policy.",
    "Learner": "The process that updates a policy's weights.",
    "Runner": "A process that simulates traffic for a training run.",
}


def controller_label(name: str, objective: Objective) -> str:
    """Return what a controller is called in a table or a figure, such as "Retimed plan"."""
    phrase = display_name(name, objective).removeprefix("the ")
    return name if phrase == name else phrase[0].upper() + phrase[1:]


def measure_label(metric: str) -> str:
    """Return a measure's name with its unit, for an axis or a column."""
    if metric in _MEASURES:
        return _MEASURES[metric]
    if metric.endswith("_delay_s") and "/" not in metric:
        return f"Mean delay of {travellers(metric.removesuffix('_delay_s'))} (s)"
    return f"{metric} ({_unit(metric) or 'in its own unit'})"


def key_label(key: str) -> str:
    """Return a searched key with its unit, for an axis."""
    return f"{key} ({_KEY_UNITS.get(key) or _unit(key) or 'no unit'})"


class Explainer:
    """An Explainer finds the terms that each part of one page is the first to use."""

    def __init__(self) -> None:
        names = (*_MEASURES, *(f"{name}_delay_s" for name in ("walker", *VEHICLE_CLASSES)))
        measures = {name: f"{measure_label(name)}." for name in names if "_" in name}
        self._unexplained = _WORDS | _KEYS | measures

    def __call__(self, part: str) -> dict[str, str]:
        """Return the meaning of each term that is new in a part's plain text."""
        found, lowered = {}, part.lower()
        # In a table of thousands of trials, `in` is far quicker than the pattern.
        for term in [each for each in self._unexplained if each.lower() in lowered]:
            if re.search(rf"(?<![\w.]){re.escape(term)}s?\b", part, re.IGNORECASE):
                found[term] = self._unexplained.pop(term)
        return found


def _unit(name: str) -> str | None:
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), None)
