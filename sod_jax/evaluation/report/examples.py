"""Selecting the images that the qualitative figure shows."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sod_jax.data.discovery.pairing import parse_listed_stem, strip_role_suffix
from sod_jax.errors import SodError, format_list
from sod_jax.evaluation.metric_registry import METRICS, select_ranking_metric
from sod_jax.evaluation.results import ResultsByDataset

EXAMPLE_COUNT = 8


class Example(NamedTuple):
    """An image, by its dataset's label and its position in `Result.names`."""

    dataset: str
    position: int


def find_examples(requests: Sequence[str], names_by_dataset: Mapping[str, Sequence[str]]) -> list[Example]:
    """Returns the image that each of `requests` names, as NAME or DATASET/NAME, with or without a file suffix."""
    examples = []
    for request in requests:
        prefix, stem = request.rpartition("/")[0], parse_listed_stem(request)
        candidates = [
            Example(dataset, position)
            for dataset, names in names_by_dataset.items()
            for position, name in enumerate(names)
            if request in (name, f"{dataset}/{name}")
            or (prefix in ("", dataset) and stem in (name, strip_role_suffix(name)))
        ]
        if len(candidates) != 1:
            matches = format_list(f"{dataset}/{names_by_dataset[dataset][index]}" for dataset, index in candidates)
            raise SodError(
                f"'{request}' in examples (--examples) must match one scored image, but matches {matches}. "
                f"Write DATASET/NAME, where DATASET is one of: {format_list(names_by_dataset)}."
            )
        examples += candidates
    return examples


def select_examples(results: ResultsByDataset) -> list[Example]:
    """Returns the images whose scores vary most between methods or, for one method, the worst, from each dataset."""
    rankings = []
    for dataset, systems in results.items():
        name = select_ranking_metric(list(systems[0].scores))
        scores = np.array([system.runs[0].compute_image_scores(name) for system in systems if name in system.scores])
        priorities = scores.std(axis=0) if len(scores) > 1 else -METRICS[name].sign * scores[0]
        rankings.append([Example(dataset, int(index)) for index in np.argsort(-priorities, kind="stable")])
    interleaved = (example for examples in itertools.zip_longest(*rankings) for example in examples if example)
    examples = list(itertools.islice(interleaved, max(EXAMPLE_COUNT, len(results))))
    return sorted(examples, key=lambda example: list(results).index(example.dataset))
