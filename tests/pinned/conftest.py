import pytest

from tests.pinned.pins import Pins


@pytest.fixture
def pin(request):
    """`pin(name, value, ...)` holds a value to its record. A test reports all its differences at once."""
    return Pins(request.path.parent / "values" / f"{request.path.stem[5:]}.json", request.node.name)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if "pin" in pyfuncitem.funcargs:
        pyfuncitem.funcargs["pin"].finish()
    return result
