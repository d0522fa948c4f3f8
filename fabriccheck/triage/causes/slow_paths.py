"""Jobs that ran without RDMA, or without GPUDirect."""

from __future__ import annotations

from fabriccheck.text import folded
from fabriccheck.triage.diagnosis import CHECK, Diagnosis, blame, distinct
from fabriccheck.triage.events import Event
from fabriccheck.triage.joblog import JobLog
from fabriccheck.triage.symptoms import signs_of_work

ONE_NODE = 8  # ranks that may well share a node


def sockets(log: JobLog) -> Diagnosis | None:
    events = [event for event in log.of("network", "channel") if event.get("name") == "Socket"]
    if not log.of("network", "channel", "devices") and log.of("no_device"):  # before 2.6, NCCL named no network
        events = log.of("socket_list")
    alone = log.on_one_node() or (len(log.hosts) == 1 and 0 < log.size <= ONE_NODE and not log.of("nodes"))
    if not events or (alone and not log.of("channel")):
        return None
    crossed = len(log.hosts) > 1 or log.size > ONE_NODE or log.of("channel", "nodes")
    broken = any("broken" in event.fields for event in log.of("provider")) or _unopened(log)
    if not crossed and (log.of("local_channel") or not (broken or log.settings("IB_HCA"))):
        return None  # nothing shows a second node, or that RDMA was wanted
    return _without_rdma(log, events, "fell back to TCP sockets, which are many times slower than RDMA")


def unwanted_sockets(log: JobLog) -> Diagnosis | None:
    """Sockets on all nodes are no fault if the job asked for them and worked. Nor do they alone explain its silence."""
    found = sockets(log)
    everywhere = all(event.get("name") == "Socket" for event in log.of("network"))
    if found is None or not everywhere:
        return found
    if signs_of_work(log):
        return None if found.cause == "nccl.env" else found
    return found if any(event.kind not in ("network", "channel") for event in found.evidence) else None


def broken_rdma(log: JobLog) -> Diagnosis | None:
    """The fall back to sockets where it can explain a hang: RDMA is there and broke, or only some nodes have it."""
    found = sockets(log)
    if found is None:
        return None
    shown = any(
        "broken" in event.fields or event.kind == "unopened_device" or event.get("name") == "IB_HCA"
        for event in found.evidence
    )
    return found if shown or any(event.get("name") != "Socket" for event in log.of("network")) else None


def mixed_networks(log: JobLog) -> Diagnosis | None:
    """NCCL's own RDMA transport and a plugin's, or two plugins, can't talk to each other."""
    by_host: dict[str | None, dict[str, Event]] = {}
    for event in log.of("network"):
        by_host.setdefault(event.host, {})[event.get("name").partition("_v")[0]] = event
    camps = {tuple(sorted(names)): [*names.values()] for host, names in by_host.items() if host}
    if len(camps) < 2 or ("Socket",) in camps or log.completed:
        return None
    summary = f"The nodes use different network plugins: {' and '.join('+'.join(names) for names in camps)}."
    events = [event for camp in camps.values() for event in camp]
    return blame("fabric", "software.mismatch", summary, events, "Give every node the same libnccl-net.so.", CHECK)


def no_network(log: JobLog) -> Diagnosis | None:
    events = log.of("no_network")
    return _without_rdma(log, events, "found no RDMA device, and was told to use nothing else") if events else None


def lost_direct(log: JobLog) -> Diagnosis | None:
    channels = [event for event in log.of("channel") if event.get("name") != "Socket"]
    direct = {(event.host, event.gpu) for event in channels + log.of("direct_on") if _is_direct(event)}
    staged = [event for event in channels if (event.host, event.gpu) not in direct]
    direct_hosts = {host for host, _ in direct}
    staged_gpus = {(event.host, event.gpu) for event in staged}
    refusals = [event for event in log.of("direct_off") if event.host not in direct_hosts or "far" in event.fields]
    refusals = [
        event
        for event in refusals
        if (event.host, event.gpu) in staged_gpus or not (channels or direct or log.on_one_node() or sockets(log))
    ]
    # Sends are staged through the host by design on many systems, so compare like with like.
    peers = {(event.gpu, "send" in event.fields) for event in channels if _is_direct(event)}
    directions = {send for _, send in peers}
    odd = [
        event
        for event in staged
        if (event.gpu, "send" in event.fields) in peers
        or (event.host not in direct_hosts and ("send" in event.fields) in directions)
    ]
    level = [event for event in log.settings("NET_GDR_LEVEL") if event.get("value") in ("0", "LOC")]
    if level and staged and not direct:
        summary = "NCCL_NET_GDR_LEVEL turned GPUDirect off, so all traffic went through host memory."
        return blame("fabric", "gpu.direct", summary, level + staged[:1], "Unset NCCL_NET_GDR_LEVEL.", CHECK)
    if not (events := refusals + odd):
        return None
    hosts = folded(distinct(event.host for event in events)) or "a node"
    summary = f"GPUDirect was off on {hosts}, so traffic went through host memory, which is slower"
    if all("far" in event.fields for event in refusals) and (refusals or odd[0].host in direct_hosts):
        summary += ": a GPU has no NIC near enough."
        return blame("fabric", "gpu.affinity", summary, events, "See the paths: fabriccheck show topo{nodes}", CHECK)
    step = "Load nvidia-peermem there, or use the open GPU driver with dmabuf."
    return blame("fabric", "gpu.direct", summary + ".", events, step, CHECK)


def unwanted_staging(log: JobLog) -> Diagnosis | None:
    """Many clusters have no GPUDirect at all. In a job that worked, only a GPU that differs from others is at fault."""
    some_have_it = any(map(_is_direct, log.of("channel", "direct_on")))
    return lost_direct(log) if some_have_it or not signs_of_work(log) else None


def _without_rdma(log: JobLog, events: list[Event], what: str) -> Diagnosis:
    hosts = distinct(event.host for event in events)

    def there(lines: list[Event]) -> list[Event]:
        return [line for line in lines if line.host is None or line.host in hosts][:2]

    disabled = [event for event in log.settings("IB_DISABLE") if event.get("value") != "0"]
    disabled += [event for event in log.settings("NET") if event.get("value").lower() == "socket"]
    if reasons := there(disabled):
        cause, why = "nccl.env", f"NCCL_{reasons[0].get('name')} asks for that"
        step = f"Unset NCCL_{reasons[0].get('name')}, in the job and in nccl.conf, unless you mean it."
    elif reasons := there(_unopened(log)):
        cause, why = "verbs.provider", "it could not open its RDMA devices"
        step = "Give the job /dev/infiniband, and the right to open it."
    elif reasons := there(log.of("provider")):
        cause, why = "verbs.provider", "libibverbs or its provider is missing or does not fit the kernel's driver"
        step = "Install, in the job's image, libibverbs and the provider that matches the host's driver."
    elif reasons := there(log.settings("IB_HCA")):
        cause, why = "hca.filter", f"NCCL_IB_HCA={reasons[0].get('value')} left it no active port"
        step = "Name ports that are active there in NCCL_IB_HCA."
    else:
        cause, why = "verbs.provider", "it saw no active RDMA port"
        step = "Run ibv_devinfo inside the job: a container needs /dev/infiniband, and a port must be ACTIVE."
    summary = f"NCCL{f' on {folded(hosts)}' if hosts else ''} {what}: {why}."
    found = blame("fabric", cause, summary, events, step, CHECK)
    found.evidence[1:1] = reasons + there(log.of("no_device"))[:1]
    return found


def _unopened(log: JobLog) -> list[Event]:
    return log.of("unopened_device") + log.survived("unopened_device")


def _is_direct(event: Event) -> bool:
    return event.kind == "direct_on" or "direct" in event.fields
