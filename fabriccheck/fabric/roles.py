"""Each port's role, from its rate, PCIe position and addressing, and from what like nodes have. Never from its name.

A node is first judged alone; like nodes then vote on each PCI position, and the site's word overrides both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction

from fabriccheck.fabric.member import Kind, Member, Nic, Role
from fabriccheck.facts.vendors import NVSWITCH_BY_NIC_GPUS, SWITCH_MANAGEMENT_BOARDS
from fabriccheck.topology.pci import card_of


def assign_roles(likes: Sequence[Member]) -> None:
    votes: Counter[Hashable] = Counter()
    contenders = {member: _contenders(member) for member in likes}
    for member, nics in contenders.items():
        chosen = _fabric_by_itself(member, nics)
        # A node that has lost ports mistakes the rest more easily, so the healthier node has more say.
        say = member.weight * (1 + sum(int(_rate(nic)) for nic in chosen if _in_service(nic)))
        for nic in nics:
            nic.role = "fabric" if nic in chosen else _other_role(nic)
            votes[nic.position, nic.model] += say if nic in chosen else -say
    for member, nics in contenders.items():
        for nic in nics:
            if vote := votes[nic.position, nic.model]:
                nic.role = "fabric" if vote > 0 else _other_role(nic)
        if member.expected.fabric is not None:
            _follow_the_site(member, member.expected.fabric)


def switch_above(nic: Nic) -> str | None:
    """The topmost switch: all that is below it is within GPUDirect's reach."""
    return next(iter(nic.member.layout.nic_place(nic.device.pci).switches), None) if nic.device.pci else None


def gpus_by_switch(member: Member) -> dict[str | None, list[int]]:
    """GPU indexes by topmost switch; under None, those that hang on a CPU."""
    groups: dict[str | None, list[int]] = {}
    for index, gpu in enumerate(member.gpus):
        groups.setdefault(next(iter(member.layout.place(gpu.address).switches), None), []).append(index)
    return groups


def _other_role(nic: Nic) -> Role:
    return "side" if nic.wired else "unused"


def _follow_the_site(member: Member, patterns: Sequence[str]) -> None:
    for nic in member.nics:
        names = [nic.device.name, nic.id, nic.device.pci, nic.link and nic.link.name]
        if any(fnmatchcase(name, pattern) for name in names if name for pattern in patterns):
            nic.role = "fabric"
        elif nic.role == "fabric":
            nic.role = _other_role(nic)


def _contenders(member: Member) -> list[Nic]:
    """Settle the roles that need no weighing, and return the other ports."""
    given = {device.name for device in member.open_devices} if member.facts.system.container else None
    managing = {card_of(nic.device.pci or nic.id) for nic in member.nics if _manages_nvswitch(nic)}
    ours = [nic for nic in member.nics if given is None or nic.device.name in given]
    functions = {nic.device.pci for nic in ours if _in_service(nic) and not nic.device.sub_function}
    contenders = []
    for nic in ours:
        parent = nic.device.pci if nic.device.sub_function else nic.pci and nic.pci.physical_function
        if nic.device.pci and card_of(nic.device.pci) in managing:
            nic.role = "management"
        elif parent and parent in functions:
            nic.role = _other_role(nic)
        else:
            contenders.append(nic)
    return contenders


def _manages_nvswitch(nic: Nic) -> bool:
    if nic.device.board in SWITCH_MANAGEMENT_BOARDS or (nic.pci and nic.pci.switch_management):
        return True
    blackwell = any(gpu.device in NVSWITCH_BY_NIC_GPUS for gpu in nic.member.gpus)
    return blackwell and nic.kind == "InfiniBand" and nic.port.lanes == "2X HDR"  # VPD needs root


def _in_service(nic: Nic) -> bool:
    return nic.wired and (nic.kind != "RoCE" or nic.configured or nic.port.gids is None)


def _rate(nic: Nic) -> float:
    if nic.port.gbps is not None:
        return nic.port.gbps
    return max((other.port.gbps or 0 for other in nic.member.nics if other.model == nic.model), default=0)


def _fabric_by_itself(member: Member, nics: list[Nic]) -> list[Nic]:
    switches = {switch: len(gpus) for switch, gpus in gpus_by_switch(member).items() if switch}
    near = [nic for nic in nics if switch_above(nic) in switches]
    if not any(nic.wired for nic in near):
        meant = [nic for nic in near if nic.configured or nic.kind in ("InfiniBand", "EFA")]
        if meant and {switch_above(nic) for nic in meant} == set(switches):
            return meant  # every rail is down
    live = [nic for nic in nics if nic.wired]
    if not live:
        return [nic for nic in nics if nic.configured or (member.gpus and nic.kind == "InfiniBand")]
    kind, rate = _dominant_class(live, near)
    best = [nic for nic in live if nic.kind in (kind, "unknown") and _rate(nic) >= rate]
    best = [nic for nic in best if _in_service(nic)] or best
    # What may stand in for a missing one, likeliest first: unaddressed, then down or slower.
    spares = sorted((nic for nic in nics if nic not in best), key=lambda n: (not n.configured, not n.wired, -_rate(n)))
    if any(nic in near for nic in best):
        return _by_switch(member, switches, best, spares)
    return _in_a_flat_tree(member, best, spares)


def _dominant_class(live: list[Nic], near: list[Nic]) -> tuple[Kind, float]:
    """The kind and rate with the most bandwidth, where it counts more near GPUs and less as a front end."""
    scores: Counter[tuple[Kind, float]] = Counter()
    for nic in live:
        score = (1 + int(_rate(nic))) * (3 if nic in near else 1) * (2 if nic.kind in ("InfiniBand", "EFA") else 1)
        scores[nic.kind, _rate(nic)] += score * (1 if _is_front_end(nic) or not _in_service(nic) else 4)
    return max(scores, key=lambda key: (key[0] != "unknown", scores[key], key[0] != "RoCE", key[1]))


def _is_front_end(nic: Nic) -> bool:
    names = {nic.link and nic.link.name, *(endpoint.netdev for endpoint in nic.endpoints)} - {None}
    return nic.member.routing.default_interface() in names


def _by_switch(member: Member, switches: dict[str, int], best: list[Nic], spares: list[Nic]) -> list[Nic]:
    """Every GPU has the same share of fabric ports below its switch. Drop what exceeds it, and fill what lacks."""
    below = {switch: [nic for nic in best if switch_above(nic) == switch] for switch in switches}
    shares = Counter(Fraction(len(nics), switches[switch]) for switch, nics in below.items() if nics)
    share = min(shares, key=lambda value: (-shares[value], value))
    quotas = {switch: max(1, int(share * gpus)) for switch, gpus in switches.items()}
    typical = [nic for switch, nics in below.items() if len(nics) == quotas[switch] for nic in nics]
    chosen = [nic for switch, nics in below.items() for nic in _most_alike(nics, typical, quotas[switch])]
    models = {nic.model for nic in chosen}
    stand_ins = []
    for switch, quota in quotas.items():
        fitting = [nic for nic in spares if switch_above(nic) == switch and _may_stand_in(nic, chosen, spares)]
        fitting.sort(key=lambda nic: nic.model not in models)
        stand_ins += fitting[: max(0, quota - len(below[switch]))]
    chosen += _meant_to_work(stand_ins, chosen)
    lacking = int(share * len(member.gpus)) - len(chosen)
    far = [nic for nic in best if switch_above(nic) not in switches and not _is_front_end(nic)]
    far = [nic for nic in far if nic.model in models or nic.pci is None]
    if len(far) > lacking:
        far = _most_alike(far, chosen, lacking) if lacking > 0 else []
    return chosen + (far if len(far) <= lacking else [])


def _may_stand_in(nic: Nic, chosen: list[Nic], spares: list[Nic]) -> bool:
    """The same card in a worse state, or a lone older one that was fitted in its place."""
    if any(nic.model == other.model for other in chosen):
        return True
    lone = sum(other.model == nic.model for other in spares if other.wired) == 1
    return nic.wired and lone and nic.kind == chosen[0].kind and 2 * _rate(nic) >= _rate(chosen[0])


def _meant_to_work(stand_ins: list[Nic], chosen: list[Nic]) -> list[Nic]:
    """A few dead ports among many live ones have failed. As many as the live ones were never cabled."""
    doubtful = [nic for nic in stand_ins if not nic.wired and not nic.configured]
    failed = len(doubtful) < len(chosen) + len(stand_ins) - len(doubtful)
    return [nic for nic in stand_ins if failed or nic not in doubtful]


def _most_alike(nics: list[Nic], typical: list[Nic], count: int) -> list[Nic]:
    """The `count` ports most like the typical ones, and any that cannot be told from them."""
    if len(nics) <= count:
        return nics
    known = [set(column) for column in zip(*map(_traits, typical), strict=True)]
    likeness = {nic: [trait in seen for trait, seen in zip(_traits(nic), known, strict=False)] for nic in nics}
    least = sorted(likeness.values(), reverse=True)[count - 1]
    return [nic for nic in nics if likeness[nic] >= least]


def _traits(nic: Nic) -> tuple[Hashable, ...]:
    """Most telling first."""
    first = nic.endpoints[0] if nic.endpoints else None
    plan = first and (first.address >> (16 if first.family == 4 else 80), first.subnet and first.subnet.host_bits)
    card = card_of(nic.device.pci or "")
    functions = sum(card_of(address) == card for address in nic.member.tree.devices)
    bridge = ((nic.pci and nic.pci.parent) or "")[-4:]
    routed = first is not None and nic.member.has_router(first)
    return nic.model, _rate(nic), _is_front_end(nic), nic.device.board, plan, routed, functions, bridge


def _in_a_flat_tree(member: Member, best: list[Nic], spares: list[Nic]) -> list[Nic]:
    """With no switch to go by, the count helps: the ports share out evenly among the GPUs."""

    def even(count: int) -> bool:
        gpus = len(member.gpus)
        return bool(gpus and count) and (count % gpus == 0 or gpus % count == 0)

    model, most = Counter(nic.model for nic in best).most_common(1)[0]
    plain = [nic for nic in best if not _is_front_end(nic) and (nic.model == model or 2 * most <= len(best))]
    chosen = plain if plain and not even(len(best)) else best
    alike = [nic for nic in spares if nic.model == model and nic.kind == chosen[0].kind and not _is_front_end(nic)]
    if not even(len(chosen)):
        for count in range(1, len(alike) + 1):
            if even(len(chosen) + count):
                return chosen + _meant_to_work(alike[:count], chosen)
    if len(chosen) >= len(member.gpus) > 0:
        return chosen
    return chosen + [nic for nic in alike if (_rate(nic) >= _rate(chosen[0]) if nic.wired else nic.configured)]
