"""Features as the grey image that a vision network expects."""

from bioacoustic.pipeline.padding import Padded, standardize_rows, zero_padding

_WHITE = 2.0
"""Where white lies in the standardised photographs that the networks were trained on."""


def as_images(batch: Padded, levels: tuple[float, float] | None) -> Padded:
    """`[batch, 1, bands, frames]`, with `levels` as black and white, or else each window standardised."""
    if levels is None:
        return Padded(standardize_rows(*batch, least_sd=1e-3)[:, None], batch.lengths)
    black, white = levels
    images = (batch.values - (black + white) / 2) * (2 * _WHITE / (white - black))
    return Padded(zero_padding(images, batch.lengths)[:, None], batch.lengths)
