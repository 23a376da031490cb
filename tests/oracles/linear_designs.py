"""One small design for each code path of the linear likelihood."""

import numpy as np

from tests.helpers import make_factor_grid, sample_cell_effects


def nest_factors(data):
    data["c"] += data["k"]
    data["s"] += data["c"]
    return data


def nest_subjects_in_groups(data):
    return data.assign(s=data["s"] + data["a"])


# name: (levels, terms, random factors, preparation, a predicate for the expected code path)
DESIGNS = {
    "dense": ({"a": 3, "b": 2, "r": 4}, "a b a:b", "", None, lambda g: not len(g.terms)),
    "slopes": (
        {"s": 6, "a": 3, "b": 2, "r": 2},
        "a b a:b s s:a s:b s:a:b",
        "s",
        None,
        lambda g: len(g.first_terms) == 4,
    ),
    "mixed": (
        {"s": 5, "a": 2, "b": 3},
        "a b a:b s s:b",
        "s",
        nest_subjects_in_groups,
        lambda g: len(g.first_terms) == 2,
    ),
    "covariates": (
        {"s": 7, "a": 3, "r": 2},
        "x a x:a z x:z s s:x s:x:a",
        "s",
        None,
        lambda g: len(g.root) > 1,
    ),
    "few crossed": (
        {"s": 9, "i": 4, "a": 2},
        "a s i i:a",
        "si",
        None,
        lambda g: len(g.stages) == 1,
    ),
    "few above": (
        {"s": 12, "c": 3, "a": 2},
        "a s s:a c",
        "sc",
        lambda data: data.assign(s=data["s"] + data["c"]),
        lambda g: not g.stages,
    ),
    "crossed": (
        {"s": 24, "i": 20, "a": 2},
        "a s s:a i i:a",
        "si",
        None,
        lambda g: len(g.stages) == 1,
    ),
    "crossed, whitened": (
        {"s": 52, "i": 46, "a": 2},
        "a x s s:a s:x i i:a i:x",
        "si",
        None,
        lambda g: not g.uses_tensor,
    ),
    "cells of two": (
        {"s": 8, "i": 7, "r": 2},
        "s i s:i",
        "si",
        None,
        lambda g: len(g.between) > 30,
    ),
    "nested": (
        {"k": 20, "c": 2, "s": 2, "a": 2},
        "a s c k k:a",
        "sck",
        nest_factors,
        lambda g: len(g.stages) == 2,
    ),
    "many levels": (
        {"a": 40, "b": 3, "r": 2},
        "a b a:b x",
        "",
        None,
        lambda g: len(g.margin_term) == 2,
    ),
    "many levels, nested": (
        {"a": 36, "s": 4, "b": 2},
        "a b a:b s",
        "s",
        nest_subjects_in_groups,
        lambda g: len(g.stages) == 1 == len(g.margin_term),
    ),
    "many levels, crossed": (
        {"a": 50, "s": 36, "b": 2},
        "a b a:b s",
        "s",
        None,
        lambda g: len(g.stages) == 1 == len(g.margin_term),
    ),
}


def simulate_design(name, seed, missing_fraction):
    levels, terms, random, prepare, _ = DESIGNS[name]
    rng = np.random.default_rng(seed)
    data = prepare(make_factor_grid(**levels)) if prepare else make_factor_grid(**levels)
    data = data.assign(x=rng.normal(3, 2, len(data)), z=rng.gamma(2, size=len(data)))
    data["y"] = rng.normal(size=len(data)) + sum(
        sample_cell_effects(data, [n], 0.5, rng) for n in levels
    )
    return data[rng.random(len(data)) >= missing_fraction], terms.split(), list(random)
