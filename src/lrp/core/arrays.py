"""Names for the kinds of array that many packages pass around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]  # positions in a list, or in another array
Mask = NDArray[np.bool_]
