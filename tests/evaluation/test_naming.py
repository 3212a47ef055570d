import pytest

from sod_jax import SodError
from sod_jax.evaluation.naming import Provenance, RunSource, name_runs


def make_source(path, config=None, seed=None):
    parts = ("/", "home", *path.split("/"))
    return RunSource(parts, parts[-1:], Provenance(settings=config, seed=seed, is_complete=bool(config)))


def list_names(sources, names=()):
    """Returns "method" or "method:run" for each source, in table order."""
    return [":".join(name).rstrip(":") for name in name_runs(sources, names).values()]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["runs/a", "other/b"], ["a", "b"]),
        (["runs/full/seed0", "runs/no_fusion/seed0"], ["full", "no_fusion"]),
        (["runs/full/maps", "runs/no_fusion/maps"], ["full", "no_fusion"]),
        (["full/seed0", "base/seed0", "full/seed1"], ["full:seed0", "full:seed1", "base"]),
        (["full_seed1", "full_seed22"], ["full:full_seed1", "full:full_seed22"]),
        (["full", "full_seed1", "full_seed2"], ["full:full", "full:full_seed1", "full:full_seed2"]),
        (["full", "full_seed0"], ["full", "full_seed0"]),
        (["full_seed1", "full_seed01"], ["full_seed1", "full_seed01"]),
        (["seed=1/full", "seed=2/full"], ["full:seed=1", "full:seed=2"]),
        (["a/seed0/maps", "a/seed1/maps", "b/seed0/maps"], ["a:seed0", "a:seed1", "b"]),
        (["x/a/best", "x/b/best", "y/a/best"], ["x/a", "x/b", "y/a"]),
        (["SeedNet1", "SeedNet2", "oilseed3", "method_1"], ["SeedNet1", "SeedNet2", "oilseed3", "method_1"]),
        (["runs/a", "runs/a"], ["a (1)", "a (2)"]),
    ],
)
def test_names_come_from_what_distinguishes_the_paths(paths, expected):
    assert list_names(list(map(make_source, paths))) == expected


@pytest.mark.parametrize(
    ("workdirs", "expected"),
    [
        ([("full_1", "x", 1), ("full_2", "x", 2), ("full_3", "y", 3)], ["full:full_1", "full:full_2", "full_3"]),
        ([("a", "x", 1), ("b", "x", 2)], ["a+b:a", "a+b:b"]),
        ([("a", "x", 0), ("b", "x", 0)], ["a", "b"]),
        ([("a/seed0", "x", 0), ("a/seed1", "y", 1)], ["seed0", "seed1"]),
        ([("a/seed0", "x", 0), ("b/seed1", "x", 1)], ["a+b:a/seed0", "a+b:b/seed1"]),
        ([("a/seed0", "x", 0), ("a/seed1", "x", 0)], ["seed0", "seed1"]),
        ([("copy", "x", 0), ("a", "x", 0), ("a_seed1", "x", 1)], ["copy", "a:a", "a:a_seed1"]),
    ],
)
def test_workdirs_are_grouped_only_if_their_configs_differ_in_seed_alone(workdirs, expected):
    assert list_names([make_source(*workdir) for workdir in workdirs]) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["lr=0.1", "b=Ours"], ["lr=0.1", "Ours", "a"]),
        ({"lr=0.1": "Ours"}, ["Ours", "a", "b"]),
        (["a=Ours", "lr=0.1=Ours"], ["Ours:a", "Ours:lr=0.1", "b"]),
    ],
)
def test_the_user_sets_names_and_order(names, expected):
    assert list_names([make_source(path) for path in ("a", "b", "lr=0.1")], names) == expected


@pytest.mark.parametrize("runs", [[("a", "x", 1), ("b", "y", 1)], [("a_seed1",), ("b_seed1",)]])
def test_names_cannot_join_runs_with_the_same_seed(runs):
    with pytest.raises(SodError, match=r"a\w* and b\w* seeds of the method 'Ours', but both have seed 1"):
        name_runs([make_source(*run) for run in runs], ["a=Ours", "b=Ours"])
