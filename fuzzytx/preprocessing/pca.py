"""Principal component analysis, which replaces many correlated numeric inputs by a few features."""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features

# A table with more values (rows times columns) is sampled. More give steadier loadings, and take more memory.
_MAX_SAMPLE_VALUE_COUNT = 20_000_000


@dataclass(frozen=True, eq=False)
class PcaProjection:
    """Component k is `loadings[k] · (x - means) / standard_deviations`. A missing value is imputed with the mean.

    Attributes:
        means: Shape (inputs,).
        standard_deviations: Shape (inputs,), with 1 for a constant input.
        loadings: Shape (components, inputs).
        explained_variance_ratio: Shape (components,).
    """

    means: FloatArray
    standard_deviations: FloatArray
    loadings: FloatArray
    explained_variance_ratio: FloatArray

    def transform(self, features: Features) -> FloatArray:
        """Return the principal components of `features`, shape (components, rows)."""
        weights = self.loadings / self.standard_deviations
        blocks = (features.get_block(rows) for rows in features.split_into_blocks())
        return np.hstack([weights @ np.nan_to_num(block - self.means[:, None]) for block in blocks])


def fit_pca(features: Features, component_count: int) -> PcaProjection:
    """Fit the first `component_count` principal components of the standardized `features`."""
    max_row_count = max(component_count + 1, _MAX_SAMPLE_VALUE_COUNT // len(features.columns))
    if features.row_count > max_row_count:
        sample = features.get_block(np.random.default_rng(0).integers(features.row_count, size=max_row_count))
    else:
        sample = features.get_block(slice(None))
    observed_counts = (~np.isnan(sample)).sum(axis=1).clip(1)
    means = np.nansum(sample, axis=1) / observed_counts
    standardized = np.nan_to_num(sample - means[:, None])
    standard_deviations = np.sqrt(np.square(standardized).sum(axis=1) / observed_counts)
    standard_deviations[standard_deviations == 0] = 1
    standardized /= standard_deviations[:, None]
    column_count, row_count = standardized.shape
    if component_count <= row_count < column_count:
        # With more columns than rows, the covariance matrix would be far larger than the sample.
        eigenvectors, singular_values, _ = np.linalg.svd(standardized, full_matrices=False)
        # In ascending order, as `eigh` returns them.
        eigenvalues = np.square(singular_values[::-1])
        eigenvectors = eigenvectors[:, ::-1]
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(standardized @ standardized.T)
    loadings = eigenvectors.T[::-1][:component_count]
    # An eigenvector's sign is arbitrary, so its largest loading is made positive.
    signs = np.sign(loadings[np.arange(component_count), np.abs(loadings).argmax(axis=1)])
    explained_variance_ratio = eigenvalues[::-1][:component_count] / (eigenvalues.sum() or 1)
    return PcaProjection(means, standard_deviations, loadings * signs[:, None], explained_variance_ratio)
