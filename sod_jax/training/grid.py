"""Training several configs with several seeds, and comparing them."""

import gc
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from sod_jax.data.discovery.splits import validate_no_overlap
from sod_jax.data.modalities.depth import parse_config_settings
from sod_jax.errors import SodError, make_unknown_name_error
from sod_jax.evaluation import EvaluationReport, evaluate
from sod_jax.evaluation.evaluator import open_for_scoring
from sod_jax.evaluation.metric_registry import parse_metric_names, resolve_metrics
from sod_jax.evaluation.naming import SEED_PATTERN
from sod_jax.io import arguments
from sod_jax.io.arguments import PathLike
from sod_jax.io.output_checks import OutputWriter
from sod_jax.io.storage import resolve_path
from sod_jax.training.config.resolution import resolve_config
from sod_jax.training.config.streams import get_sources
from sod_jax.training.fine_tuning import load_initial_model
from sod_jax.training.inputs import open_training_data
from sod_jax.training.loop import train
from sod_jax.training.methods import make_method
from sod_jax.training.validation_curves import render_validation_curves

log = logging.getLogger(__name__)

REPORT_DIRECTORY_NAME, CURVES_FILENAME = "report", "validation.png"


class GridResult(NamedTuple):
    """How a call of `train_grid` ended.

    Attributes:
        report: The comparison, or None if a signal stopped a run.
        signal: The number of that signal, or 0.
    """

    report: EvaluationReport | None
    signal: int = 0


def train_grid(
    configs: Mapping[str, ConfigDict],
    workdir: PathLike,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    test: PathLike | Sequence[PathLike] = (),
    against: str | None = None,
    metrics: str | Sequence[str] = "default",
    output_directory: PathLike | None = None,
) -> GridResult:
    """Trains each config with each seed, and compares the models with `evaluate`. A second call resumes.

    Every config and dataset is checked before the first run. All configs are trained with one seed before the next.

    Args:
        configs: Results of `load_config`, by their names in the tables.
        workdir: The directory or `gs://` path in which each run has the workdir `NAME_seedSEED`.
        seeds: The values of `config.seed`.
        test: The datasets to score on. By default those of `config.data.test`.
        against: The reference config of the paired tests. By default the best by S.
        metrics: As in `evaluate`.
        output_directory: For `evaluate`'s files and the validation curves. By default `report` in `workdir`.

    Raises:
        SodError: An argument, a config or a dataset is invalid, or differs from that of a stored run.
    """
    _validate_arguments(configs, seeds, against)
    root = resolve_path(arguments.parse_string("workdir", workdir))
    output_path = arguments.parse_output_path(
        "output_directory (--out)", os.fspath(output_directory or root / REPORT_DIRECTORY_NAME)
    )
    resolve_metrics(parse_metric_names(metrics))
    runs = {(name, seed): resolve_config(configs[name], {"seed": seed}) for seed in seeds for name in configs}
    default_test = (source for config in runs.values() for source in get_sources(config, "test"))
    if not (test := arguments.parse_strings("test", test) or list(dict.fromkeys(default_test))):
        raise SodError("No config names test sets of its own. Set test (--test) to the datasets to score on.")
    for name in configs:
        _validate_data(runs[name, seeds[0]], test)
    depth_settings = {parse_config_settings(config, {}) for config in runs.values()}
    if len(depth_settings) > 1:
        raise SodError("The configs differ in their depth settings. Append these to each dataset, as in ::kind=KIND.")

    workdirs = {(name, seed): root / f"{name}_seed{seed}" for name, seed in runs}
    for index, (key, config) in enumerate(runs.items(), start=1):
        log.info("Run %d of %d: %s.", index, len(runs), workdirs[key])
        if signal := train(config, workdirs[key]).signal:
            return GridResult(None, signal)
        jax.clear_caches()  # Each run's compiled step would otherwise stay in memory.
        gc.collect()

    log.info("Scoring the models on the test sets.")
    [depth] = depth_settings
    report = evaluate(
        list(workdirs.values()),
        test,
        output_directory=output_path,
        metrics=metrics,
        against=against,
        depth_kind=depth.kind,
        depth_scale=depth.scale,
        intrinsics=depth.intrinsics,
    )
    workdirs_by_name = {name: [workdirs[name, seed] for seed in seeds] for name in configs}
    if not jax.process_index() and (content := render_validation_curves(workdirs_by_name)):
        with OutputWriter([output_path / CURVES_FILENAME], ()) as writer:
            writer.write(output_path / CURVES_FILENAME, content)
    return GridResult(report)


def _validate_arguments(configs: Mapping[str, ConfigDict], seeds: Sequence[int], against: str | None) -> None:
    if not isinstance(configs, Mapping) or not configs:
        raise SodError("configs must be a non-empty dict of configs by name.")
    for name in configs:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w+=.-]*", name) or SEED_PATTERN.search(name):
            raise SodError(f"The config name {name!r} must be letters, digits and any of _+=.-, without a seed.")
    if not isinstance(seeds, Sequence) or not seeds or len({x for x in seeds if type(x) is int}) < len(seeds):
        raise SodError(f"seeds={seeds!r} (--seeds) must be a list of distinct integers.")
    if against not in (None, *configs):
        raise make_unknown_name_error("config in against (--against)", str(against), configs)


def _validate_data(config: ConfigDict, test: Sequence[str]) -> None:
    """Opens a config's datasets and `test`, which must not overlap."""
    method = make_method(config)
    data = open_training_data(method, load_initial_model(method))
    datasets = [open_for_scoring(x, method.module, parse_config_settings(config, method.encodings)) for x in test]
    digests = dict.fromkeys(data.training_image_digests, "a training image")
    validate_no_overlap([], datasets, "Remove them from test (--test).", training_digests=digests)
