import os

import pytest


@pytest.fixture(scope="session")
def dali():
    if os.environ.get("CI"):
        import nvidia.dali

        return nvidia.dali
    return pytest.importorskip("nvidia.dali")
