"""Posterior draws, and their summaries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
lazy import arviz

from bayesfactor_py import options
from bayesfactor_py.errors import BayesFactorError, build_unknown_name_error
from bayesfactor_py.estimates.column_groups import group_columns_by_term
from bayesfactor_py.estimates.summaries import (
    compute_diagnostics,
    compute_summary_statistics,
    concatenate_columns,
)
from bayesfactor_py.models.analysis import Draws, Model
from bayesfactor_py.numerics.arrays import Array, Ints, iter_batches
from bayesfactor_py.numerics.parallel import limit_blas_threads
from bayesfactor_py.parameter_docs import COMMON_DOCS
from bayesfactor_py.plots.canvas import Axes
from bayesfactor_py.plots.distributions import plot_violins
from bayesfactor_py.public import public
from bayesfactor_py.results.parameter_docs import PUZZLES_SETUP, SAMPLING_PARAMETERS
from bayesfactor_py.results.rows import make_read_only_view

_CHAIN_COUNT = 4  # ArviZ's diagnostics need several
_ARVIZ_DIMENSIONS = ("chain", "draw")
_MAX_PRINTED_PARAMETERS = 40
_PRINTED_HEAD_COUNT = 25  # the mean and the effects; the variances are last
_PRINTED_TAIL_COUNT = 10
_MAX_PLOTTED_PARAMETERS = 30
# Omitted by default, because their scales would compress the other violins.
_UNPLOTTED_PARAMETERS = ("mu", "sig2", "g", "odds_ratio")
_SETUP = f"""{PUZZLES_SETUP}>>> draws = bf.max().posterior(columnFilter="^ID$")
"""

PosteriorSampler = Callable[[int, int, np.random.Generator], Draws]
"""A function of (model index, draw count, generator) that returns posterior draws."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from one model's posterior, under R's column names.

    `draws["mu"]` is one parameter's draws, and `draws[:100, ["mu", "sig2"]]` works as in R.
    """

    _model: Model
    _sampler: PosteriorSampler
    _seed: int
    _draws: Draws

    @property
    def model(self) -> str:
        """The label of the model."""
        return self._model.label

    @property
    def columns(self) -> list[str]:
        """The parameters' names."""
        return list(self._draws.columns)

    def __len__(self) -> int:
        return len(self._draws.values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws.columns)

    def __getitem__(self, key: Any) -> Array:
        rows, names = key if isinstance(key, tuple) else (slice(None), key)
        return make_read_only_view(self._draws.values)[:, self._resolve_column_indices(names)][rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._draws.values, dtype)

    def _resolve_column_indices(self, names: Any) -> Any:
        if isinstance(names, slice | int):
            return names
        if not isinstance(names, str):
            return [self._resolve_column_indices(name) for name in names]
        if names not in self._draws.columns:
            raise build_unknown_name_error(names, self._draws.columns, "parameter")
        return self._draws.columns.index(names)

    @public(setup=_SETUP)
    def to_frame(self) -> pd.DataFrame:
        """The draws as a table.

        Returns
        -------
        DataFrame
            A row for each draw, and a column for each parameter.

        Examples
        --------
        >>> list(draws.to_frame().columns[:3])
        ['mu', 'shape-round', 'shape-square']
        """
        return pd.DataFrame(self._draws.values, columns=self.columns, copy=True)

    @public(COMMON_DOCS, setup=_SETUP)
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise each parameter.

        Returns
        -------
        DataFrame
            The `mean`, `sd`, `median`, credible interval, effective size `ess` and `r_hat`. In a
            model with products of covariates, a `note` says where each lower effect is measured.

        Examples
        --------
        >>> print(round(draws.summary().loc["mu", "mean"]))
        45
        """
        return self._summarise_columns(
            np.arange(len(self.columns)), options.validate_number(level, "level", 0, 1)
        )

    def _summarise_columns(self, column_indices: Ints, level: float) -> pd.DataFrame:
        parts = []
        for batch in iter_batches(len(column_indices), len(self)):
            values = np.ascontiguousarray(self._draws.values[:, column_indices[batch]].T)
            parts.append(
                compute_summary_statistics(values, level)
                | compute_diagnostics(values, self._draws.source_indices)
            )
        names = [self._draws.columns[index] for index in column_indices]
        table = pd.DataFrame(concatenate_columns(parts), pd.Index(names, name="parameter"))
        if self._draws.notes:
            table["note"] = [self._draws.notes.get(name, "") for name in names]
        return table

    @public(SAMPLING_PARAMETERS, setup=_SETUP)
    def recompute(
        self, iterations: int | None = None, *, progress: bool | None = None
    ) -> Posterior:
        """These draws, followed by more.

        Parameters
        ----------
        iterations : int, optional
            The number to add. By default, as many again.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> len(draws.recompute(5000))
        15000
        """
        draw_count = (
            len(self) if iterations is None else options.validate_count(iterations, "iterations")
        )
        with limit_blas_threads():
            extra_draws = self._sampler(
                self._model.model_index, draw_count, np.random.default_rng([self._seed, len(self)])
            )
        return Posterior(
            self._model, self._sampler, self._seed, self._draws.concatenate_draws(extra_draws)
        )

    @public(COMMON_DOCS, setup=_SETUP)
    def plot(self, parameters: Any = None, *, ax: Axes | None = None) -> Axes:
        """A violin for each parameter. The draws are not a Markov chain, so there is no trace.

        Parameters
        ----------
        parameters : str or list of str, optional
            By default the first 30, excluding the mean and the variances if there are others.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> len(draws.plot().get_xticklabels())
        4
        """
        effects = [
            name for name in self.columns if name not in _UNPLOTTED_PARAMETERS and name[:2] != "g_"
        ]
        names = (
            options.normalize_names(parameters, "parameters")
            or (effects or self.columns)[:_MAX_PLOTTED_PARAMETERS]
        )
        return plot_violins(names, self[names], "Value", ax, column_name="Parameter")

    @public(setup=_SETUP)
    def to_arviz(self) -> object:
        """The draws as four chains in ArviZ's container.

        Each term is one variable, with a dimension such as "shape_level" for each of its factors.
        "/" in a name becomes "_", and the names "chain" and "draw", which ArviZ reserves,
        get an underscore.

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> draws.to_arviz().posterior["mu"].shape
        (4, 2500)
        """
        if find_spec("arviz") is None:
            raise ImportError("to_arviz() needs ArviZ. Install it: pip install arviz")
        chain_length = len(self) // _CHAIN_COUNT
        if not chain_length:
            raise BayesFactorError(f"ArviZ needs at least {_CHAIN_COUNT} draws. Raise iterations.")
        chains = (
            self._draws.values[: _CHAIN_COUNT * chain_length]
            .T.reshape(-1, _CHAIN_COUNT, chain_length)
            .copy()
        )
        draws: dict[str, Array] = {}
        dimensions = {}
        coordinates: dict[str, Any] = {}
        for name, columns, levels in group_columns_by_term(self._model, self.columns):
            unique_name = name.replace("/", "_")
            own_levels = {f"{f.replace('/', '_')}_level": labels for f, labels in levels.items()}
            coordinates |= own_levels
            while unique_name in (*draws, *_ARVIZ_DIMENSIONS, *coordinates):
                unique_name += "_"
            values = np.moveaxis(chains[columns], (-2, -1), (0, 1))
            draws[unique_name] = np.where(columns < 0, np.nan, values)
            dimensions[unique_name] = list(own_levels)
        return arviz.from_dict({"posterior": draws}, coords=coordinates, dims=dimensions)

    def _build_preview(self) -> tuple[str, pd.DataFrame]:
        title = f"Posterior of {self.model}: {len(self):,} draws"
        printed_indices = np.arange(len(self.columns))
        if len(printed_indices) > _MAX_PRINTED_PARAMETERS:
            printed_indices = np.r_[
                printed_indices[:_PRINTED_HEAD_COUNT], printed_indices[-_PRINTED_TAIL_COUNT:]
            ]
            title += f"; {len(printed_indices)} of {len(self.columns):,} parameters shown"
        return title, self._summarise_columns(printed_indices, 0.95)

    def __repr__(self) -> str:
        title, table = self._build_preview()
        return f"{title}\n{table.to_string(float_format='{:.5g}'.format)}"

    def _repr_html_(self) -> str:
        title, table = self._build_preview()
        return f"<p>{escape(title)}</p>{table.to_html(float_format='{:.5g}'.format)}"


def sample_posterior(
    model: Model, sampler: PosteriorSampler, draw_count: int, seed: int
) -> Posterior:
    """Sample `draw_count` draws from the posterior of `model`."""
    with limit_blas_threads():
        return Posterior(
            model,
            sampler,
            seed,
            sampler(model.model_index, draw_count, np.random.default_rng(seed)),
        )
