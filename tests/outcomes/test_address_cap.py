import subprocess
import sys

import pytest

SETTING = """
import os, resource
resource.setrlimit(resource.RLIMIT_AS, ({cap}, resource.getrlimit(resource.RLIMIT_AS)[1]))
os.environ.pop("_RJEM_MALLOC_CONF", None)
import lrp.outcomes.load
print(os.environ["_RJEM_MALLOC_CONF"])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there are freed addresses kept")
def test_under_a_cap_polars_is_told_in_time_to_give_addresses_back():
    program = SETTING.format(cap=2**40)
    setting = subprocess.check_output([sys.executable, "-c", program], text=True)
    # polars puts its own settings before those that it finds as it is imported.
    assert setting.strip().endswith(",retain:false")
