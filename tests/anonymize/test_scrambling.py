import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabriccheck.facts.scrambling import Scrambler
from fabriccheck.topology.addresses import family, is_link_local, is_loopback, number

SUBNETS = ["0.0.0.0/0", "10.0.0.0/8", "10.2.0.0/16", "10.2.3.7/24", "10.9.9.4/31", "fd5a:1:0:3::9/64"]
SCRAMBLER = Scrambler(SUBNETS)


def classes(text):
    address = number(text)
    return family(address), is_link_local(address), is_loopback(address), ipaddress.ip_address(text).is_multicast


@settings(deadline=None)
@given(st.ip_addresses(), st.integers(0, 127))
def test_two_addresses_share_as_many_bits_as_before(one, bit):
    other = type(one)(int(one) ^ 1 << bit % one.max_prefixlen)
    if one.version == 6 and (one.is_link_local or other.is_link_local):
        return  # the second half is a MAC
    a, b = (number(SCRAMBLER.address(str(address))) for address in (one, other))
    assert (a ^ b).bit_length() == (int(one) ^ int(other)).bit_length()


@settings(deadline=None)
@given(st.ip_addresses())
def test_an_address_stays_in_its_class(address):
    if address.version == 4 or not address.ipv4_mapped:
        assert classes(SCRAMBLER.address(str(address))) == classes(str(address))


@pytest.mark.parametrize("subnet", SUBNETS)
def test_a_subnet_keeps_its_first_and_last_address(subnet):
    old = ipaddress.ip_interface(subnet).network
    new = ipaddress.ip_network(f"{SCRAMBLER.address(str(old[0]))}/{old.prefixlen}")
    assert SCRAMBLER.address(str(old[-1])) == str(new[-1])


def test_no_address_stands_for_itself_and_each_run_has_its_own_key():
    seen = {Scrambler(["10.0.0.0/8"]).address("10.200.77.190") for _ in range(50)}
    assert len(seen) > 40
    assert not any(address.startswith("10.") for address in seen)


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1", "255.255.255.255", "::", "::1", "fe80::", "nonsense"])
def test_what_every_machine_has_stays(address):
    assert SCRAMBLER.address(address) == address


def test_a_mapped_address_follows_its_ipv4_address():
    assert SCRAMBLER.address("0000:0000:0000:0000:0000:ffff:0a02:0307") == "::ffff:" + SCRAMBLER.address("10.2.3.7")


def test_link_local_addresses_and_guids_follow_their_mac():
    mac = SCRAMBLER.hardware(bytes.fromhex("946dae123456"))
    assert mac.hex() != "946dae123456"
    local = ipaddress.ip_address(SCRAMBLER.address("fe80::966d:aeff:fe12:3456")).packed
    assert local == b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    assert SCRAMBLER.hardware(bytes.fromhex("946dae0300123456")) == mac[:3] + b"\x03\x00" + mac[3:]
