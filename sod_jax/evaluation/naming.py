"""Deriving method names from paths, and grouping the runs that differ only in seed."""

import collections
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sod_jax.errors import SodError, make_unknown_name_error

SEED_PATTERN = re.compile(r"(?:^|[-_., ])seed[-_= ]?(\d+)(?=$|[-_., ])", re.IGNORECASE)
RUN_NUMBER_PATTERN = re.compile(r"[-_./ ]*\d+$")
DEFAULT_SEED = (0,)

type Parts = tuple[str, ...]


class Provenance(NamedTuple):
    """What is recorded about a run's training. Saved maps have the defaults.

    Attributes:
        code: A digest of the network's variable shapes and computation.
        settings: A digest of the config without the seed, the training data and the initial model.
        seed: The seed in the config.
        is_complete: Whether equal digests prove that runs differ at most in seed. If not, their paths must say so too.
    """

    code: str | None = None
    settings: str | None = None
    seed: int | None = None
    is_complete: bool = False


class RunSource(NamedTuple):
    """Where a model or a directory of maps comes from.

    Attributes:
        path: The components of its absolute path.
        name: The trailing components that name it, unless another method has the same.
        provenance: What its files record about its training.
    """

    path: Parts
    name: Parts
    provenance: Provenance = Provenance()

    @property
    def seed(self) -> tuple[int, ...]:
        """The recorded seed or else those that the path names. It is empty if there are none."""
        if self.provenance.seed is not None:
            return (self.provenance.seed,)
        return tuple(int(seed) for part in self.path for seed in SEED_PATTERN.findall(part))


class RunName(NamedTuple):
    """A run's method, and what distinguishes it from the method's other runs."""

    system_name: str
    run: str = ""


def name_runs(sources: Sequence[RunSource], names: Sequence[str] | Mapping[str, str] = ()) -> dict[int, RunName]:
    """Returns each run's name by its index in `sources`, in table order.

    `names` lists the derived names that come first, each optionally as "OLD=NEW", or maps old names to new ones.
    """
    groups = _group_by_seed(sources)
    indices_by_system = dict(zip(_name_groups([[sources[i] for i in group] for group in groups]), groups, strict=True))
    new_names = _parse_names(names, list(indices_by_system))
    renamed: dict[str, list[int]] = collections.defaultdict(list)
    for system_name in dict.fromkeys([*new_names, *indices_by_system]):
        renamed[new_names.get(system_name, system_name)] += indices_by_system[system_name]
    run_names: dict[int, RunName] = {}
    for system_name, indices in renamed.items():
        _validate_seed_runs(system_name, [sources[index] for index in indices])
        paths = [sources[index].path for index in indices]
        runs = deduplicate_labels(_select_distinct_parts(paths)) if len(paths) > 1 else [""]
        run_names |= {index: RunName(system_name, run) for index, run in zip(indices, runs, strict=True)}
    return run_names


def deduplicate_labels(labels: Sequence[str]) -> list[str]:
    """Appends its position in `labels`, counted from 1, to each label that occurs more than once."""
    return [label if labels.count(label) == 1 else f"{label} ({index})" for index, label in enumerate(labels, start=1)]


def strip_seeds(parts: Parts) -> Parts:
    """Removes words such as "seed0" from path components, and drops the components that consist of one."""
    stripped = (SEED_PATTERN.sub("", part).lstrip("-_., ") if SEED_PATTERN.search(part) else part for part in parts)
    return tuple(part for part in stripped if part)


def _group_by_seed(sources: Sequence[RunSource]) -> list[list[int]]:
    """Groups the indices of `sources` that differ only in seed. No group has a seed twice."""

    def is_seed_pair(first: RunSource, second: RunSource) -> bool:
        has_same_setup = first.provenance._replace(seed=None) == second.provenance._replace(seed=None)
        return has_same_setup and (first.seed or DEFAULT_SEED) != (second.seed or DEFAULT_SEED)

    def merge_groups(groups: list[list[int]], is_match: Callable[[RunSource, RunSource], bool]) -> list[list[int]]:
        merged: list[list[int]] = []
        for group in groups:
            for target in merged:
                pairs = [(sources[i], sources[j]) for i in target for j in group]
                if all(is_seed_pair(*pair) and is_match(*pair) for pair in pairs):
                    target += group
                    break
            else:
                merged.append(list(group))
        return merged

    # Known seeds and matching paths come first, so that no duplicate displaces `a_seed0` from the group of `a_seed1`.
    groups = [[index] for index in sorted(range(len(sources)), key=lambda index: not sources[index].seed)]
    groups = merge_groups(groups, lambda a, b: a.path != b.path and strip_seeds(a.path) == strip_seeds(b.path))
    return sorted(map(sorted, merge_groups(groups, lambda a, _: a.provenance.is_complete)))


def _validate_seed_runs(system_name: str, sources: Sequence[RunSource]) -> None:
    """Rejects runs that `names` joins, although they are known not to be seeds of one method."""
    for first, second in itertools.combinations(sources, 2):
        has_same_seed = first.seed and first.seed == second.seed
        if has_same_seed or len({first.provenance.code, second.provenance.code} - {None}) > 1:
            labels = " and ".join(_select_distinct_parts([first.path, second.path]))
            cause = f"both have seed {first.seed[-1]}" if has_same_seed else "their networks or losses differ"
            raise SodError(
                f"names (--names) makes {labels} seeds of the method '{system_name}', but {cause}. "
                "Name them separately."
            )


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
    paths = list(dict.fromkeys(strip_seeds(source.path) or source.path for source in group))
    stems = {tuple(RUN_NUMBER_PATTERN.sub("", "/".join(path)).split("/")) for path in paths}
    if len(paths) == 1:
        return paths[0]
    return stems.pop() if len(stems) == 1 else ("+".join(_select_distinct_parts(paths)),)


def _select_distinct_parts(paths: Sequence[Parts]) -> list[str]:
    """Returns each path without the leading and trailing components that all share, or else its last component."""
    start = len(os.path.commonprefix(paths))  # noqa: RUF071
    suffix_length = len(os.path.commonprefix([path[start:][::-1] for path in paths]))  # noqa: RUF071
    return ["/".join(path[start : len(path) - suffix_length]) or path[-1] for path in paths]


def _parse_names(names: Sequence[str] | Mapping[str, str], system_names: Sequence[str]) -> dict[str, str]:
    if isinstance(names, Mapping):
        pairs = list(names.items())
    else:  # A derived name can itself contain "=", as in "lr=0.1".
        pairs = [
            (name, name) if name in system_names or "=" not in name else name.rpartition("=")[::2] for name in names
        ]
    for old_name, new_name in pairs:
        if old_name not in system_names:
            raise make_unknown_name_error("method in names (--names)", old_name, system_names)
        if not new_name:
            raise SodError(f"names (--names) gives the method '{old_name}' an empty name. Write OLD=NEW.")
    return dict(pairs)
