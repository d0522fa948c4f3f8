"""Constructed input for the model, and a way to damage it."""

from fabriccheck.facts.rdma import Device, Gid, Port

TOPOLOGY = """<!-- Two switches -- one for each CPU & GPU -->
<system version="1">
  <cpu numaid="0" arch="x86_64">
    <pci busid="ffff:ff:01.0" class="0x060400">
      <pci busid="0001:00:00.0" class="0x030200"><gpu dev="0"/></pci>
      <pci busid="0101:00:00.0" class="0x020700" />
    </pci>
  </cpu>
  <cpu numaid="1">
    <pci busid="ffff:ff:02.0" class="0x060400">
      <pci busid="000A:00:00.0" class="0x030200"/>
      <pci busid="0102:00:00.0" class="0x020700"/>
    </pci>
  </cpu>
</system>
"""
PIECES = [*'<>/="  \n\t\r&:,^#0x-é', "<!--", "-->", "<!-- note -->", '<?xml version="1.0"?>', "<other/>", "</pci>"]


def mutated(dice, text):
    for _ in range(dice.choice([1, 1, 2, 3])):
        place = dice.randrange(len(text) + 1)
        text = text[:place] + dice.choice([*PIECES, "", "", ""]) + text[place + dice.choice([0, 0, 1, 4]) :]
    return text


def port(*slots, layer="Ethernet", number=1, state="ACTIVE", gbps=400):
    """A slot is an address, which takes a v1 and a v2 entry; (address, version); or None, which is empty."""
    entries = [entry for slot in slots for entry in ([(slot, 1), (slot, 2)] if isinstance(slot, str) else [slot])]
    gids = tuple(Gid(index, *entry) for index, entry in enumerate(entries) if entry)
    return Port(number, state, link_layer=layer, gbps=gbps, gid_slots=len(entries) + 2, gids=gids)


def device(name, *ports, pci=None):
    return Device(name, pci, ports=ports or (port(),))
