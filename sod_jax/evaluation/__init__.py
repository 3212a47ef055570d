"""Scoring models and saved maps, comparing them statistically, and writing tables, figures and a report."""

from sod_jax.evaluation.api import evaluate
from sod_jax.evaluation.report.evaluation_report import EvaluationReport

__all__ = ["EvaluationReport", "evaluate"]
