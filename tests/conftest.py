import os

import dask
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# A checkpoint's waves follow the number of threads, here and in any process that a test starts.
os.environ["DASK_NUM_WORKERS"] = "2"
dask.config.set(num_workers=2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
