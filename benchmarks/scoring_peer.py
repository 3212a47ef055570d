"""The PySODMetrics side of `benchmarks.scoring`, used as its README shows."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import py_sod_metrics as peer

from benchmarks.scoring_maps import ARRAY_COUNT, list_map_paths, read_pairs
from sod_jax.runtime.timing import time_calls

HISTOGRAM_MEASURES = (peer.MAE, peer.Smeasure, peer.Fmeasure, peer.Emeasure)


def score_pairs(measure_types: Iterable[Any], pairs: Iterable[Any]) -> None:
    measures = [measure_type() for measure_type in measure_types]
    for pair in pairs:
        for measure in measures:
            measure.step(*pair)
    for measure in measures:
        measure.get_results()


def main(benchmark: str, predictions: Path, masks: Path) -> None:
    warnings.simplefilter("ignore")
    if benchmark == "arrays":
        pairs = list(read_pairs(predictions, masks, ARRAY_COUNT))
        print(time_calls(lambda: score_pairs(HISTOGRAM_MEASURES, pairs))["median"])
    else:
        for directory in {path.parent for path in list_map_paths(predictions)}:
            score_pairs([*HISTOGRAM_MEASURES, peer.WeightedFmeasure], read_pairs(directory, masks))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
