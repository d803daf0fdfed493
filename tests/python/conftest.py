import pytest

OPTIONAL_MARKERS = {
    "checkpoints": "it downloads a real checkpoint",
    "integration": "it needs large packages; run `make test-python-integration`",
}


def pytest_addoption(parser):
    for marker in OPTIONAL_MARKERS:
        parser.addoption(f"--{marker}", action="store_true", help=f"run the tests marked {marker}")


def pytest_configure(config):
    for marker, reason in OPTIONAL_MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {reason}")


def pytest_runtest_setup(item):
    for marker, reason in OPTIONAL_MARKERS.items():
        if item.get_closest_marker(marker) and not item.config.getoption(marker):
            pytest.skip(f"needs --{marker}: {reason}")
