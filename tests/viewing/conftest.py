import pytest


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    """Tests never draw on the screen of whoever runs them."""
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)


@pytest.fixture
def checkpoint(small_run):
    return small_run / "last.safetensors"
