import pytest

from alphaledger.tables.formats import sandbox


@pytest.fixture(autouse=True)
def _one_process(request, monkeypatch):
    """Starting a process for each of hundreds of workbooks would take minutes. Tests of memory still do."""
    if "memory" not in request.path.name:
        monkeypatch.setattr(sandbox, "read", lambda reader, source, reading: reader(source, reading))
