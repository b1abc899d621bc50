"""The rows behind the stored sketches by periods and by strata. Run as a module, it saves those
that are not there yet."""

from pathlib import Path

import numpy as np
import pandas as pd

import dkt

FOLDER = Path(__file__).parent
SKETCHES = {
    "periods-1.zarr": {"by": "day"},
    "periods-1-given.zarr": {"by": "day", "given": ["shop", "weight"]},
    "sketch-2-given.zarr": {"given": "weight", "exclude": "day", "design": dkt.Nystrom(2)},
}


def parcels(first, count, dearer=0.0):
    rng, day = np.random.RandomState(first), np.arange(first, first + count).repeat(40)
    weight, noise = rng.normal(size=(2, len(day)))
    shop = np.array(["north", "south"])[np.arange(len(day)) % 2]
    price = weight + noise + dearer
    return pd.DataFrame({"day": day, "shop": shop, "weight": weight, "price": price})


if __name__ == "__main__":
    for name, options in SKETCHES.items():
        if not (FOLDER / name).exists():
            dkt.sketch(parcels(0, 19), rng=0, **options).save(FOLDER / name)
