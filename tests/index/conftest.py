import shutil

import pytest
from support.indexed import index_of


@pytest.fixture
def copied(indexed, tmp_path):
    """A model and its index that the test may change."""
    shutil.copy(index_of(indexed()), tmp_path)
    return tmp_path / shutil.copy(indexed(), tmp_path)
