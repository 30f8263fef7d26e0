"""The studies of a model as trees, and back."""

from fpsolve.journal import Tree
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.coefficient import Coefficient
from fpsolve.learning.coefficient_fit import Curve
from fpsolve.learning.mixture import Mixture
from fpsolve.learning.model import require_model
from fpsolve.learning.predictive import Predictive
from fpsolve.output.studies import Found
from fpsolve.parallel import Comm
from fpsolve.problem.problem import Problem
from fpsolve.tasks.generalization import Generalization
from fpsolve.tasks.posterior import Posterior


def pack_study(found: Found) -> Tree:
    if isinstance(found, Coefficient):
        return vars(found) | {"curve": found.curve and vars(found.curve)}
    if isinstance(found, Generalization):
        return vars(found)
    predictive, mixture = found.predictive, found.predictive.cloud.mixture
    cloud = vars(predictive.cloud) | {"mixture": [mixture.shares, mixture.means, mixture.factors]}
    return vars(found) | {"predictive": [cloud, predictive.tolerance, predictive.record]}


def unpack_study(task: str, tree: Tree, problem: Problem | None, comm: Comm) -> Found:
    if task == "learning_coefficient":
        return Coefficient(**tree | {"curve": tree["curve"] and Curve(**tree["curve"])})
    if task == "generalization":
        return Generalization(**tree)
    model = require_model(problem)
    cloud, tolerance, record = tree["predictive"]
    target = model.belief.times(model.sample(task, comm).total, tree["beta"])
    cloud = Cloud(**cloud | {"mixture": Mixture(*cloud["mixture"])})
    predictive = Predictive(model.likelihood(task), target, cloud, tolerance, record)
    return Posterior(**tree | {"predictive": predictive})
