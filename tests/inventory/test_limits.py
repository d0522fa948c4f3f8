"""Oversized and damaged inventories end in a message."""

import random
from pathlib import Path

import pytest

from fabriccheck.collect.inventory import limits
from fabriccheck.collect.inventory.load import load_inventory
from fabriccheck.errors import InputError

SAMPLES = sorted((Path(__file__).parent / "samples").iterdir())
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(2000))
GROUP_CHAIN = "".join(f"[g{n}:children]\ng{n + 1}\n" for n in range(2000))
OVERSIZED = {
    "range": ("n[1-999999999999]", "more than 100,000 hosts"),
    "product": ("- r[1-999]n[1-999]c[1-999]", "more than 100,000 hosts"),
    "ansible range": ("[g]\nn[0:999999999999]", "more than 100,000 hosts"),
    "hosts": ("a[1-60000]\nb[1-60000]", "line 2: there are more than 100,000 hosts"),
    "name": ("n" + "[100-101]" * 2 + "x" * 250, "253 characters"),
    "nesting": ("hosts: " + "[" * 200_000, "deeper than the limit of 50"),
    "nesting by aliases": (ALIAS_CHAIN, "deeper than the limit of 50"),
    "aliases": (LAUGHS, "limit of 2,000,000 values"),
    "aliases of a long text": (f"- &a {'x' * 500_000}\n" + "- *a\n" * 1000, "limit of 2,000,000 values"),
    "group nesting": (GROUP_CHAIN + "[g2000]\na", "deeper than the limit of 50"),
    "groups": ("".join(f"[g{n}]\n" for n in range(20_001)), "more than 20,000 groups"),
    "lines": ("\n" * 1_000_001, "1,000,000 lines"),
    "ini line": ("[g]\na x=" + "y" * 70_000, "65,536 characters"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_over_a_limit(refusal, case):
    text, words = OVERSIZED[case]
    assert words in refusal(text)


def test_an_endless_file():
    with pytest.raises(InputError, match="limit of 32 MiB"):
        load_inventory("/dev/zero")


def test_ranges_count_together(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NAMES", 1000)
    assert "line 3: hosts are named more than 1,000 times" in refusal("n[1-500]\n" * 3)


def test_the_largest_inventory(names):
    assert len(names("n[1-100000]")) == limits.MAX_HOSTS


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_fuzzed_inventories_are_read_or_refused(read, sample):
    rng = random.Random(sample.name)
    pieces = [bytes([byte]) for byte in b"[]{}:,-@!&*^#'\"\\=%?|~ \t\n\0\x1b\xff9"]
    pieces += [b"<<: ", b"&a ", b"*a ", b"\n---\n", b"{{ x }}", b'"\\ud800"', b'"\\0"', "²\u2028".encode(), b"9" * 5000]
    outcomes = set()
    for _ in range(600):
        data = sample.read_bytes()
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
            data = data[:at] + rng.choice([*pieces, b"", data[other : other + 20]]) + data[at + rng.randrange(6) :]
        try:
            hosts = read(data).hosts
        except InputError as error:
            assert str(error).isprintable() and len(str(error)) < 1000, data
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for word in filter(None, (w for h in hosts for w in (h.name, h.address, h.ssh.user, h.ssh.jump))):
            assert word.isprintable() and not word.startswith("-") and set(word).isdisjoint(" ;&|<>`'\"(){}*"), data
    assert outcomes == {"read", "refused"}
