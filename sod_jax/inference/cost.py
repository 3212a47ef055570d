"""A model's size and arithmetic cost."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from sod_jax.inference.model_file import SavedModel
from sod_jax.models.base import make_abstract_inputs


def count_parameters(model: SavedModel) -> int:
    """Returns the number of parameters, frozen ones included."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(model.params))


def count_flops(model: SavedModel) -> int:
    """Returns the FLOPs of predicting one image's saliency: 2 for each multiply-add of a convolution or product.

    Layers that the prediction does not depend on are not counted, and nor are resampling and merged adapters.
    """
    network = model.module(np.float32)
    inputs = make_abstract_inputs(network, model.preprocessing.size)
    variables = jax.eval_shape(lambda params: dataclasses.replace(model, params=params).merge_adapters(), model.params)
    jaxpr = jax.make_jaxpr(lambda *arguments: network.apply(*arguments).saliency)(variables, *inputs).jaxpr
    jaxpr, _ = partial_eval.dce_jaxpr(jaxpr, [True], instantiate=True)
    return 2 * _count_multiply_adds(jaxpr, [True] * len(jaxpr.invars))


def _count_multiply_adds(jaxpr: Any, is_input_variable: list[bool]) -> int:
    """Counts the products whose operands both derive from inputs or parameters. The others are fixed resampling."""
    variables = {var for var, is_variable in zip(jaxpr.invars, is_input_variable, strict=True) if is_variable}
    total = 0
    for equation in jaxpr.eqns:
        is_variable = [isinstance(var, core.Var) and var in variables for var in equation.invars]
        if any(is_variable):
            variables.update(equation.outvars)
        total += _count_equation(equation) if all(is_variable) else 0
        for inner in core.jaxprs_in_params(equation.params):
            flags = is_variable if len(inner.invars) == len(is_variable) else [True] * len(inner.invars)
            total += equation.params.get("length", 1) * _count_multiply_adds(inner, flags)
    return total


def _count_equation(equation: Any) -> int:
    if equation.primitive.name == "dot_general":
        (contracted_axes, _), _ = equation.params["dimension_numbers"]
        return equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[i] for i in contracted_axes)
    if equation.primitive.name == "conv_general_dilated":
        kernel, output_axis = equation.invars[1].aval, equation.params["dimension_numbers"].rhs_spec[0]
        taps = kernel.size // kernel.shape[output_axis] // math.prod(equation.params["lhs_dilation"])
        return equation.outvars[0].aval.size * taps
    return 0
