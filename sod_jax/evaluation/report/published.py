"""The scores that the PCANet and SynergyNet papers report, to show beside measured scores."""

import csv
import importlib.resources
import re

from sod_jax.data.discovery.aliases import canonicalize_name

# Neither paper says at which threshold it takes F or E, so those get columns of their own.
HEADINGS = {"paper_f": "paper's F", "paper_e": "paper's E"}
NOTE = (
    "Published rows are copied from the papers, and were not measured here: their test splits may differ, and they do "
    "not say at which threshold F and E are taken."
)


def get_published_rows(dataset: str) -> list[tuple[str, int, dict[str, float]]]:
    """Returns the (method, image count, scores) published for the benchmark that the label `dataset` names."""
    name = canonicalize_name(re.split(r"[:/\[ ]", dataset)[0])
    text = importlib.resources.files(__package__).joinpath("published.csv").read_text(encoding="utf-8")
    return [
        (
            f"{row['method']} (published: {row['source']})",
            int(row["images"]),
            {key: float(row[key]) for key in ("mae", "s_measure", *HEADINGS) if row[key]},
        )
        for row in csv.DictReader(text.splitlines())
        if row["dataset"] == ("stereo797" if name == "stereo" else name)
    ]
