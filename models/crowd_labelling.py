"""Chapter 7 of *Model-Based Machine Learning*: recover true labels from unreliable workers."""

import numpy as np
import pymc as pm

from models.simulation import Simulation, draw_categories


def crowd_labelling_model(
    item: np.ndarray, worker: np.ndarray, label: np.ndarray, classes: int
) -> pm.Model:
    """Give each worker a confusion matrix. The arrays have one entry per label given."""
    coords = {
        "item": range(item.max() + 1),
        "worker": range(worker.max() + 1),
        "true_class": range(classes),
        "given_class": range(classes),
        "judgement": range(len(label)),
    }
    with pm.Model(coords=coords) as model:
        prevalence = pm.Dirichlet("prevalence", np.ones(classes), dims="true_class")
        confusion = pm.Dirichlet(
            "confusion", _confusion_prior(classes), dims=("worker", "true_class", "given_class")
        )
        true_label = pm.Categorical("true_label", prevalence, dims="item")
        pm.Categorical(
            "label", confusion[worker, true_label[item]], observed=label, dims="judgement"
        )
    return model


def simulate_crowd_labelling(
    items: int = 30, workers: int = 5, classes: int = 3, labels_per_item: int = 4, *, seed: int = 0
) -> Simulation:
    """Simulate a job in which each item goes to a few different workers."""
    rng = np.random.default_rng(seed)
    prevalence = rng.dirichlet(np.full(classes, 5.0))
    confusion = np.stack([rng.dirichlet(row, workers) for row in _confusion_prior(classes)], axis=1)
    true_label = rng.choice(classes, size=items, p=prevalence)
    item = np.repeat(np.arange(items), labels_per_item)
    # Dealing the work out in turn shares it evenly.
    worker = np.arange(len(item)) % workers
    label = draw_categories(confusion[worker, true_label[item]], rng)
    return Simulation(
        {"item": item, "worker": worker, "label": label, "classes": classes},
        {"prevalence": prevalence, "confusion": confusion, "true_label": true_label},
    )


def _confusion_prior(classes: int) -> np.ndarray:
    # Workers are mostly right. Without that belief the classes could swap names.
    return 1 + 3 * classes * np.eye(classes)
