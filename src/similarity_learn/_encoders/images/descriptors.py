"""Local descriptors of small images: oriented edges, learned filters and colour.

Each makes a few maps of an image and pools them into a grid of cells, so that a small shift barely
changes the result. Each cell is then normalised, so that a shadow barely changes it either.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from similarity_learn._shared.arrays import Array, descending_eigh, reciprocal, unit_rows

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow converts RGB to grey
FLAT = 1e-5  # an image whose values vary less, relative to the highest, has only one colour

N_ORIENTATIONS = 8  # over the full circle, so an edge from dark to light differs from the reverse
EDGE_CELLS = 8  # along each side
# A cell is divided by its norm plus this share of the mean norm, which keeps noise in flat regions
# from being amplified.
EDGE_FLOOR = 0.3

PATCH = 5  # pixels along each side
N_FILTERS = 12
FILTER_CELLS = 6
FILTER_FLOOR = 1.0
PATCH_FLOOR = 0.5  # softens a patch's norm, in units of the image's standard deviation
WHITENING_FLOOR = 0.1  # added to each variance of the patches, as a share of their mean variance
RESPONSE_THRESHOLD = 0.25  # a filter responds to a patch if their cosine is beyond ± this
K_MEANS_ROUNDS = 15

COLOUR_CELLS = 4
COLOUR_WEIGHT = 0.25  # small, so that a grey copy of a photo stays close to it


def standardized_grey(images: Array) -> Array:
    """Turn RGB (n, 3, height, width) into grey with mean 0 and spread 1, or zeros if it is flat."""
    grey = np.einsum("c,nchw->nhw", LUMA, images)
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    spread = grey.std(axis=(1, 2), keepdims=True)
    return np.asarray(grey * reciprocal(spread) * (spread > FLAT))


def edge_features(grey: Array) -> Array:
    """Return histograms of the Sobel gradients' orientations, as in HOG; (n, 8 * 8 * 8)."""
    padded = np.pad(grey, ((0, 0), (1, 1), (1, 1)), mode="edge")
    across = padded[:, :, 2:] - padded[:, :, :-2]
    down = padded[:, 2:] - padded[:, :-2]
    dx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    dy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    # A gradient is shared between its two nearest orientations, in proportion to their nearness.
    angles = np.arctan2(dy, dx) * np.float32(N_ORIENTATIONS / (2 * np.pi))
    bins = np.arange(N_ORIENTATIONS, dtype=np.float32)[:, None, None] - N_ORIENTATIONS // 2
    distances = np.abs(angles[:, None] - bins)
    distances = np.minimum(distances, N_ORIENTATIONS - distances)
    maps = np.maximum(1 - distances, 0) * np.sqrt(dx**2 + dy**2)[:, None]
    return _normalized(_pooled(maps, EDGE_CELLS), EDGE_FLOOR)


def patches_of(grey: Array) -> Array:
    """Return all patches, centred and softly normalised; (n, 25, n_positions)."""
    windows = sliding_window_view(grey, (PATCH, PATCH), axis=(1, 2))
    patches = windows.transpose(0, 3, 4, 1, 2).reshape(len(grey), PATCH**2, -1)
    patches = patches - patches.mean(axis=1, keepdims=True)
    squared_norms = np.einsum("nkp,nkp->np", patches, patches)[:, None]
    patches /= np.sqrt(squared_norms + PATCH_FLOOR**2)
    return np.asarray(patches)


def learn_filters(patches: Array, seed: int) -> tuple[Array, Array]:
    """Whiten patches (m, 25), and cluster them by spherical k-means (Coates, Lee and Ng, 2011).

    Return the whitening (25, 25) and the filters (12, 25). A filter also stands for its negative.
    """
    variances, axes = descending_eigh(patches.T @ patches / len(patches))
    whitening = axes * (variances + WHITENING_FLOOR * variances.mean()) ** -0.5 @ axes.T
    whitened = patches @ whitening
    filters = unit_rows(np.random.RandomState(seed).standard_normal((N_FILTERS, PATCH**2)))
    for _ in range(K_MEANS_ROUNDS):
        responses = whitened @ filters.T
        is_best = np.abs(responses).argmax(axis=1)[:, None] == np.arange(N_FILTERS)
        filters = unit_rows((responses * is_best).T @ whitened + filters)
    return whitening.astype(np.float32), filters.astype(np.float32)


def filter_features(grey: Array, whitening: Array, filters: Array) -> Array:
    """Return the pooled positive and negative responses of each filter; (n, 24 * 6 * 6)."""
    whitened = whitening @ patches_of(grey)
    least = RESPONSE_THRESHOLD * np.sqrt(np.einsum("nkp,nkp->np", whitened, whitened))
    responses = np.concatenate([filters, -filters]) @ whitened
    responses -= least[:, None]
    np.maximum(responses, 0, out=responses)
    n_images, height, width = grey.shape
    maps = responses.reshape(n_images, -1, height - PATCH + 1, width - PATCH + 1)
    return _normalized(_pooled(maps, FILTER_CELLS), FILTER_FLOOR)


def chroma_of(images: Array) -> Array:
    """Return each channel minus the grey, relative to the brightness; zeros for one colour."""
    chroma = images - np.einsum("c,nchw->nhw", LUMA, images)[:, None]
    varies = np.ptp(images, axis=(2, 3)).max(axis=1) > FLAT
    brightness = np.sqrt(np.mean(images**2, axis=(1, 2, 3)))
    return np.asarray(chroma * (varies * reciprocal(brightness))[:, None, None, None])


def colour_features(images: Array) -> Array:
    """Return the mean chroma of each cell, (n, 3 * 4 * 4)."""
    cells = _pooled(chroma_of(images), COLOUR_CELLS).reshape(len(images), -1)
    return cells * np.float32(COLOUR_WEIGHT / COLOUR_CELLS)


def _pooled(maps: Array, n_cells: int) -> Array:
    """Average maps (n, m, height, width) over the cells of a grid, (n, m, n_cells, n_cells)."""
    n_images, n_maps, height, width = maps.shape
    narrow = maps.reshape(-1, width) @ _windows(width, n_cells).T
    return np.asarray(_windows(height, n_cells) @ narrow.reshape(n_images, n_maps, height, n_cells))


@lru_cache(maxsize=16)
def _windows(n_pixels: int, n_cells: int) -> Array:
    """Return a Gaussian window for each cell, (n_cells, n_pixels), with a σ of half a cell."""
    positions = (np.arange(n_pixels) + 0.5) * n_cells / n_pixels - 0.5
    weights = np.exp(-2 * (positions - np.arange(n_cells)[:, None]) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)


def _normalized(cells: Array, floor: float) -> Array:
    """Take square roots, normalise each cell, and return one row of unit length for each image."""
    roots = np.sqrt(cells)
    norms = np.sqrt(cells.sum(axis=1, keepdims=True))
    roots *= reciprocal(norms + floor * norms.mean(axis=(2, 3), keepdims=True))
    return np.asarray(unit_rows(roots.reshape(len(roots), -1)))
