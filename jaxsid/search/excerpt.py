"""A part of a long record that is enough to find the terms in."""

from dataclasses import replace

import numpy as np

from .record import Record, Samples

# Records up to twice this long are searched whole.
_SAMPLES = 4096
_STRETCHES = 8
# Thinning leaves at least this many samples to a radian of the typical swing.
_PER_RADIAN = 10


def excerpt(record: Record) -> Samples | None:
    """Stretches spread over a long record, thinned if it is oversampled. None for a short one."""
    samples, count = record.samples, len(record.samples.ts)
    if count <= 2 * _SAMPLES:
        return None
    step = np.median(samples.steps[samples.steps > 0])
    # Inputs would be misread between thinned samples, and a sensor may skip every other row.
    thinnable = not samples.us.size and (record.used == record.used.any(0)).mean() > 0.9
    stride = (
        int(np.clip(1 / (_PER_RADIAN * record.rate * step), 1, count // _SAMPLES))
        if thinnable
        else 1
    )
    offsets = stride * np.arange(_SAMPLES // _STRETCHES)
    starts = np.linspace(0, count - 1 - offsets[-1], _STRETCHES).astype(int)
    rows = np.unique(starts[:, None] + offsets)
    breaks = (np.diff(rows, prepend=-count) > 3 * stride) | (
        np.diff(samples.run[rows], prepend=-1) > 0
    )
    return replace(
        samples,
        ts=samples.ts[rows],
        ys=samples.ys[rows],
        us=samples.us[rows],
        run=np.cumsum(breaks) - 1,
        exact=samples.exact[rows],
    )
