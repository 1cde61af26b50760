"""Outcome tables, row files, prices, importers, the split and near-duplicate removal."""

import os
import sys

if sys.platform == "linux":
    import resource

    # The allocator of polars keeps the addresses that it has freed, three times what a large table
    # uses, and ends the process when `ulimit -v` refuses it more. It reads this as it is imported.
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        os.environ.setdefault("_RJEM_MALLOC_CONF", "retain:false")
