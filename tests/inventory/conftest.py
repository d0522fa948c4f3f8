import pytest

from fabriccheck.collect.inventory.load import load_inventory
from fabriccheck.errors import InputError


@pytest.fixture
def read(tmp_path):
    """Load text or bytes as an inventory."""

    def read(content, name="hosts", groups=()):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_inventory(str(path), groups)

    return read


@pytest.fixture
def names(read):
    return lambda *args, **options: [host.name for host in read(*args, **options).hosts]


@pytest.fixture
def refusal(read, tmp_path):
    """The message with which an inventory is refused, without the file's folder."""

    def refusal(*args, **options):
        with pytest.raises(InputError) as caught:
            read(*args, **options)
        assert str(caught.value).isprintable()
        return str(caught.value).removeprefix(f"{tmp_path}/")

    return refusal
