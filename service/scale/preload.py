"""For Ray's `preload_python_modules`: an idle Ray process that has imported this becomes a worker in a moment.

Importing the libraries and loading the first kernel are most of what a new worker does before its first result.
"""

import numpy as np

from ...memory import Tracker
from . import actor  # noqa: F401

Tracker().process(np.random.default_rng(0).normal(size=2000))
