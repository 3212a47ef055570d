"""Deriving method names from paths, and grouping the runs that differ only in seed."""

import collections
import os
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from sod_jax.errors import SodError, make_unknown_name_error

SEED_PATTERN = re.compile(r"(?:^|[-_., ])seed[-_= ]?(\d+)(?=$|[-_., ])", re.IGNORECASE)
RUN_NUMBER_PATTERN = re.compile(r"[-_./ ]*\d+$")

type Parts = tuple[str, ...]


class RunSource(NamedTuple):
    """Where a model or a directory of maps comes from.

    Attributes:
        path: The components of its absolute path.
        name: The trailing components that name it, unless another method has the same.
        config: For a workdir, its serialised config without the seed.
        seed: For a workdir, the seed in its config.
    """

    path: Parts
    name: Parts
    config: str | None = None
    seed: Hashable = None


class RunName(NamedTuple):
    """A run's method, and what distinguishes it from the method's other runs."""

    method: str
    run: str = ""


def name_runs(sources: Sequence[RunSource], names: Sequence[str] | Mapping[str, str] = ()) -> dict[int, RunName]:
    """Returns each run's name by its index in `sources`, in table order.

    `names` lists the derived names that come first, each optionally as "OLD=NEW", or maps old names to new ones.
    """
    groups = _group_by_seed(sources)
    indices_by_method = dict(zip(_name_groups([[sources[i] for i in group] for group in groups]), groups, strict=True))
    new_names = _parse_names(names, list(indices_by_method))
    renamed: dict[str, list[int]] = collections.defaultdict(list)
    for method in dict.fromkeys([*new_names, *indices_by_method]):
        renamed[new_names.get(method, method)] += indices_by_method[method]
    run_names: dict[int, RunName] = {}
    for method, indices in renamed.items():
        paths = [sources[index].path for index in indices]
        runs = deduplicate_labels(_select_distinct_parts(paths)) if len(paths) > 1 else [""]
        run_names |= {index: RunName(method, run) for index, run in zip(indices, runs, strict=True)}
    return run_names


def deduplicate_labels(labels: Sequence[str]) -> list[str]:
    """Appends its position in `labels`, counted from 1, to each label that occurs more than once."""
    return [label if labels.count(label) == 1 else f"{label} ({index})" for index, label in enumerate(labels, start=1)]


def strip_seeds(parts: Parts) -> Parts:
    """Removes words such as "seed0" from path components, and drops the components that consist of one."""
    stripped = (SEED_PATTERN.sub("", part).lstrip("-_., ") if SEED_PATTERN.search(part) else part for part in parts)
    return tuple(part for part in stripped if part)


def _group_by_seed(sources: Sequence[RunSource]) -> list[list[int]]:
    """Groups the indices of `sources` whose paths or, if those name no seed, whose configs differ only in seed."""
    candidates = collections.defaultdict(list)
    for index, source in enumerate(sources):
        path_seeds = tuple(seed for part in source.path for seed in SEED_PATTERN.findall(part))
        path = strip_seeds(source.path) if path_seeds or source.config is None else None
        candidates[path, source.config].append((index, path_seeds or source.seed))
    groups = []
    for members in candidates.values():
        indices, seeds = zip(*members, strict=True)
        has_distinct_seeds = None not in seeds and len(set(seeds)) == len(seeds)
        groups += [list(indices)] if has_distinct_seeds else [[index] for index in indices]
    return sorted(groups)


def _name_groups(groups: Sequence[Sequence[RunSource]]) -> list[str]:
    paths = [_get_common_path(group) for group in groups]
    names = [
        "/".join(path[-1:] if len(group) > 1 and len(group[0].name) == 1 else strip_seeds(group[0].name) or path[-1:])
        for group, path in zip(groups, paths, strict=True)
    ]
    # Equal names are replaced by what distinguishes their paths: first without seeds, and then with them.
    for candidate_paths in (paths, [group[0].path for group in groups]):
        for name in [name for name, count in collections.Counter(names).items() if count > 1]:
            indices = [index for index, other_name in enumerate(names) if other_name == name]
            distinct_names = _select_distinct_parts([candidate_paths[index] for index in indices])
            for index, distinct_name in zip(indices, distinct_names, strict=True):
                names[index] = distinct_name
    return deduplicate_labels(names)


def _get_common_path(group: Sequence[RunSource]) -> Parts:
    """Returns the path of `group` without seeds or run numbers or, if there is no such path, the joined run names."""
    paths = {strip_seeds(source.path) or source.path for source in group}
    if len(paths) > 1:
        paths = {tuple(RUN_NUMBER_PATTERN.sub("", "/".join(path)).split("/")) for path in paths}
    return paths.pop() if len(paths) == 1 else ("+".join(_select_distinct_parts([source.path for source in group])),)


def _select_distinct_parts(paths: Sequence[Parts]) -> list[str]:
    """Returns each path without the leading and trailing components that all share, or else its last component."""
    start = len(os.path.commonprefix(paths))  # noqa: RUF071
    suffix_length = len(os.path.commonprefix([path[start:][::-1] for path in paths]))  # noqa: RUF071
    return ["/".join(path[start : len(path) - suffix_length]) or path[-1] for path in paths]


def _parse_names(names: Sequence[str] | Mapping[str, str], methods: Sequence[str]) -> dict[str, str]:
    if isinstance(names, Mapping):
        pairs = list(names.items())
    else:  # A derived name can itself contain "=", as in "lr=0.1".
        pairs = [(name, name) if name in methods or "=" not in name else name.rpartition("=")[::2] for name in names]
    for old_name, new_name in pairs:
        if old_name not in methods:
            raise make_unknown_name_error("method in names (--names)", old_name, methods)
        if not new_name:
            raise SodError(f"names (--names) gives the method '{old_name}' an empty name. Write OLD=NEW.")
    return dict(pairs)
