"""The linear model with dense matrices. It shares no code with the package."""

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats


class DenseModel:
    """One model with an explicit design matrix. Terms are strings such as "a:s"."""

    def __init__(self, data, terms, random=(), response="y"):
        self.y = data[response].to_numpy(float) - data[response].mean()
        self.blocks, self.scales, self.g_of_term, slopes = [], [], [], []
        for term in terms:
            names = term.split(":")
            columns = np.ones((len(data), 1))
            for name in names:
                columns = linalg.khatri_rao(
                    columns.T, self._encode_column(data[name], name in random).T
                ).T
            columns = columns - columns.mean(axis=0)
            is_random = bool(set(names) & set(random))
            if not is_random and any(data[name].dtype == float for name in names):
                slopes.append(columns)
                self.g_of_term.append(-1)
            else:
                self.g_of_term.append(len(self.blocks))
                self.blocks.append(columns)
                self.scales.append(1.0 if is_random else 0.5)
        if slopes:  # the Zellner-Siow prior is isotropic on orthonormal columns of length √N
            self.blocks.append(linalg.orth(np.hstack(slopes)) * np.sqrt(len(data)))
            self.scales.append(np.sqrt(2) / 4)
        self.scales = np.array(self.scales)

    @staticmethod
    def _encode_column(column, is_random):
        if column.dtype == float:
            return ((column - column.mean()) / column.std()).to_numpy()[:, None]
        indicators = pd.get_dummies(column.astype(str)).to_numpy(float)
        sum_to_zero = linalg.null_space(np.ones((1, indicators.shape[1])))
        return indicators if is_random else indicators @ sum_to_zero

    def compute_log_bf_given_g(self, log_g):
        """Return log BF at `log_g` of shape (n, number of g's) (Rouder et al., 2012)."""
        x = np.hstack(self.blocks)
        per_column = np.repeat(log_g, [block.shape[1] for block in self.blocks], axis=1)
        precision = x.T @ x + np.eye(x.shape[1]) * np.exp(-per_column)[:, None]
        explained = np.linalg.solve(precision, (x.T @ self.y)[:, None])[..., 0] @ (x.T @ self.y)
        log_det = np.linalg.slogdet(precision)[1] + per_column.sum(axis=1)
        return -(log_det + (len(self.y) - 1) * np.log1p(-explained / (self.y @ self.y))) / 2

    def compute_log_posterior(self, log_g):
        log_g = np.atleast_2d(log_g)
        prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=self.scales**2 / 2) + log_g
        parts = np.array_split(np.clip(log_g, -30, 22), 1 + len(log_g) // 500)
        return np.concatenate([self.compute_log_bf_given_g(part) for part in parts]) + prior.sum(
            axis=1
        )

    def compute_log_bf_by_grid(self, step=0.4, high=19):
        """Integrate over a regular grid of log g, for up to three g's."""
        axis, dimension = np.arange(-7, high, step), len(self.blocks)
        points = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
        return special.logsumexp(self.compute_log_posterior(points)) + dimension * np.log(step)

    def estimate_log_bf_by_sampling(self, points=2**14):
        """Return log BF and its standard error, by adaptive multivariate t importance sampling."""
        start = np.zeros(len(self.blocks))
        centre = optimize.minimize(lambda u: -self.compute_log_posterior(u)[0], start).x
        covariance = np.eye(len(centre))
        for seed, size in enumerate([2**11, 2**12, points]):
            proposal = stats.multivariate_t(centre, covariance, df=6, seed=seed)
            draws = np.clip(proposal.rvs(size).reshape(size, -1), -100, 100)
            log_weight = self.compute_log_posterior(draws) - proposal.logpdf(draws)
            weight = special.softmax(log_weight)
            centre, covariance = weight @ draws, np.atleast_2d(np.cov(draws.T, aweights=weight))
        return special.logsumexp(log_weight) - np.log(size), np.sqrt((weight**2).sum() - 1 / size)
