"""Every constructed cluster with a known right answer: CASES maps a name to the function that builds it."""

import inspect

from tests.support.cases import faulty, healthy, reported

CASES = {
    name: make
    for module in (reported, healthy, faulty)
    for name, make in inspect.getmembers(module, inspect.isfunction)
    if make.__module__ == module.__name__ and not name.startswith("_")
}
