"""How strange a row is: each of its activations, and two distances that read all of them."""

from typing import NamedTuple

import numpy as np

_MOST_COMPONENTS = 32


class Measures(NamedTuple):
    """The principal components of standardised activations.

    The distances are Hotelling's T² and the squared residual. They show noise, and changes in how
    concepts go together, long before any one concept does.

    Attributes:
        components: ``(C, components)``, orthonormal.
        usual_residuals: each concept's mean squared residual, on other rows than were fitted.
    """

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    usual_residuals: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, other_values: np.ndarray) -> "Measures":
        mean, spread = values.mean(0, np.float64), values.std(0, np.float64)
        scale = np.where(np.ptp(values, axis=0) > 0, spread, 1)
        standard = (values - mean) / scale
        size = min(_MOST_COMPONENTS, (len(mean) + 1) // 2, len(values) // 4)
        # Subspace iteration (Halko et al. 2011). Its error can cost power, but not validity.
        basis = np.random.default_rng(0).standard_normal((len(mean), size))
        for _ in range(3):
            basis = np.linalg.qr(standard.T @ (standard @ basis)).Q
        variances, rotation = np.linalg.eigh((along := standard @ basis).T @ along / len(values))
        fitted = cls(mean, scale, basis @ rotation, np.maximum(variances, 1e-6), np.ones(1))
        usual = fitted.residual_ratios(other_values).mean(axis=0)
        return fitted._replace(usual_residuals=np.maximum(usual, 1e-6))

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return ``(rows, C + 2)``. Adding 1 makes the distances' rounding errors relative."""
        standard = (values - self.mean) / self.scale
        along = np.square(standard @ self.components)
        residual = np.einsum("ij,ij->i", standard, standard) - along.sum(axis=1)
        return np.column_stack([values, 1 + along @ (1 / self.variances), 1 + residual])

    def residual_ratios(self, values: np.ndarray) -> np.ndarray:
        """Return ``(rows, C)`` squared residuals, over their usual size."""
        standard = (values - self.mean) / self.scale
        residuals = standard - standard @ self.components @ self.components.T
        return np.square(residuals) / self.usual_residuals
