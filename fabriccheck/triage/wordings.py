"""The lines that mean something, in each release's wording.

Sources: NCCL 2.3 to 2.30 (net_ib, misc/ibvwrap.cc, misc/socket.cc, init.cc, graph/paths.cc), which RCCL and the
HPC-X plugin follow; PyTorch's c10d and torchrun; gloo; libibverbs; Slurm; Open MPI; the kernel.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Wording(NamedTuple):
    kind: str
    anchor: str  # literal text, which the scanner looks for
    after: str = ""  # a pattern for what follows the anchor; its named groups are the event's fields
    before: str = ""  # a pattern searched in what precedes the anchor, likewise
    unless: str = ""  # a pattern that must not be found in what precedes the anchor
    kernel: bool = False
    # Patterns for what follows the anchor, which are sought apart so that a flood of one hides no other.
    variants: tuple[str, ...] = ("",)


_GID = r"[\da-fA-F]*:[\da-fA-F:.]*"
_N = r"\d{1,18}"
_AT_INFO = r"CCL INFO (?!.*CCL WARN)"  # NCCL logs at INFO the failures that it works around
_PG = rf"(?:\[PG (?:ID )?(?P<pg>{_N})(?: PG GUID (?P<guid>[^\s(]+))?[^\]]*?Rank (?P<member>{_N})\].*)?$"
_PEER = r"(?: ?\[?(?P<peer>[\w.:%-]+?)\]?(?:<\d+>|:\d+\b(?![:.]\w)))?"
_NIC_DRIVER = r"\b(?:mlx[45]_(?:core|en)|infiniband|bnxt_(?:en|re)|ionic|irdma|ice)\b"
_NIC = rf"{_NIC_DRIVER}.*?(?:(?P<dev>[\w.-]+):? (?:NIC |Port: \d+ )?)?$"
_TRANSPORTS = (r"\w+/\d+(\(\d+\))?/G", r"\w+/\d+(\(\d+\))?(/[^G]|[^/\d(])", r"\w+ ")  # direct, staged, other
_SURVIVED = r"(?i)warn|caught|catch|retry|recover|avoid|prevent|\bexcept\b|\bif\b"
_FATAL = r"(?!.*(?i:retrying|skipping|reducing|halving|falling back))"
_OPEN_SAMPLE = re.compile(
    r"""(?:prompt|question|instruction|answer|completion|generated.text)s?["']? ?[:=] ?\[?"""
    r"""(["'])(?:\\.|(?!\1)[^\\])*$""",
    re.IGNORECASE,
)

NCCL_ERRORS = [
    Wording(
        "completion",
        "Got completion ",
        rf"(?:from peer (?P<peer>[^\s<]+)\S* )?with (?:error |status=)(?:\w+\()?(?P<status>{_N})"
        rf"(?:.*?localGid ?(?P<local>{_GID}) ?remoteGids? ?(?P<remote>{_GID}))?(?:.*? hca (?P<dev>[\w.-]+))?",
        unless=_AT_INFO,
        variants=tuple(rf"(from peer \S+ )?with (error |status=)(\w+\()?{status}" for status in ("5", "[0-46-9]")),
    ),
    Wording(
        "modify_qp",
        "Call to ibv_modify_qp failed",
        r"(?!.*retrying)(?: with (?:error |\d+ )(?P<error>[A-Za-z/ ]+))?"
        r"(?:.*?on dev (?P<dev>[\w.-]+))?(?:.*?next state (?P<state>\w+))?(?:.*?GID index (?P<index>\d+))?"
        rf"(?:.*?local GID (?P<local>{_GID}))?(?:.*?remote GID (?P<remote>{_GID}))?",
        unless=_AT_INFO,
    ),
    Wording(
        "verbs",
        "Call to ibv_",
        r"(?!\w+_ece.*not supported)(?P<call>(?:reg|create|alloc|post)_\w+|\w+_ece|query_gid) failed"
        r"(?: with error (?P<error>[A-Za-z/ ]+))?",
        unless=_AT_INFO,
    ),
    *(
        Wording("async", anchor, r"[^:]{0,200}: ?(?P<what>[A-Za-z ]+)", r"(?:(?P<dev>[\w.-]+):\d+ (?:Got \S* ?)?)?$")
        for anchor in ("async event", "async error event", "async fatal event")
    ),
    Wording("transport", "async fatal event on "),
    Wording("transport", "completed with error", before="NCCL WARN NET/OFI"),
    Wording("gid_change", "GID table change"),
    Wording("gid_unreadable", "failed in ncclIbRoceGetVersionNum", unless=_AT_INFO),
    Wording("link_layer", "incompatible devices: [", unless=_AT_INFO),
    Wording("link_layer", "device is incompatible with the local", unless=_AT_INFO),
    Wording("link_layer", "net devices with different link_layer", unless=_AT_INFO),
    Wording("mixed_counts", "Detected mixed local Net device counts", r".*?(?:(?P<ignored>Ignoring)|$)"),
    Wording("few_devices", " local Net devices (max", before=rf"Rank (?P<rank>{_N}) has \d+$"),
    Wording("no_interface", "no socket interface found"),
    Wording("no_interface", "No interface found in the same subnet", unless=_AT_INFO),
    Wording("no_network", "Error: network IB", r"\w* not found"),
    Wording("no_network", "Failed to initialize any NET plugin"),
    *(
        Wording(
            "connect",
            anchor,
            rf"(?!.*retrying){_PEER} ?(?:failed(?: :| with error)|returned) ?(?:\d+\()?(?P<error>[A-Z][a-z ]+)",
            r"(?:socket\w+:? |Net : |Call to )$",
            _AT_INFO,
        )
        for anchor in ("Connect to", "connect to", "connect ")
    ),
    Wording("connect", "socketPollConnect to", rf"{_PEER} failed with error (?P<error>[A-Z][a-z ]+)"),
    Wording("connect", "Connect: exceeded ", r"(?P<error>timeouts|retries)", unless=_AT_INFO),
    Wording("closed", "Connection closed by remote peer", _PEER, unless=_AT_INFO),
    Wording("closed", "Call to recv", rf"(?: from)?{_PEER} failed", unless=_AT_INFO),
    Wording("truncated", "essage truncated : receiv"),
    Wording("truncated", "wrong magic ", unless=_AT_INFO),
    Wording("mismatch", "collective mismatch error"),
    Wording(
        "misuse", "Mismatched NCCL version detected", rf"(?P<versions> : )rank \d+ version \d+ rank (?P<rank>{_N})"
    ),
    Wording("misuse", "Duplicate GPU detected", r"(?P<duplicate> )"),
    Wording("misuse", "shared memory segment ", r"(?P<shm>\S*nccl)", r"Error while \w+(?: to)? $"),
    Wording("failure", "Test NCCL failure"),
    Wording("failure", "Test CUDA failure"),
    Wording("failure", "communicator encountered a fatal error"),
    Wording("failure", "NCCL error", r"(?::| in| \d)", unless=r"(?i)\bno $"),
    Wording("failure", "NCCL WARN Cuda failure"),
    Wording("warning", "NCCL WARN "),
]

NCCL_SETUP = [
    Wording(
        "init",
        " nranks ",
        rf"(?P<size>{_N}) cudaDev .*?(?:commId (?P<id>\w+) ?)?- (?P<step>Init START|\w+ COMPLETE)",
        rf"comm (?P<comm>\w+) rank (?P<member>{_N})$",
    ),
    Wording("nodes", " nNodes ", rf"(?P<nodes>{_N}) localRanks", rf"nRanks (?P<size>{_N})$"),
    Wording(
        "devices", ": Using [", r"(?P<list>\d+\][^;]*)(?:; OOB (?P<interface>[^:\s]+):(?P<address>[^<%\s]+))?", "NET/IB"
    ),
    *(
        Wording("bootstrap", anchor, r" (?:\[0\])?(?P<interface>[^:\s]+):(?P<address>[^<%\s]+)")
        for anchor in ("Bootstrap : Using", "Bootstrap: Using")
    ),
    Wording("network", "Using network ", r"(?P<name>\w+)", "NCCL INFO $"),
    Wording(
        "channel",
        "[send] via NET/",
        r"(?P<name>[^/]+)/\d+(?:\(\d+\))?(?P<direct>/GDRDMA)?(?P<send>)",
        variants=_TRANSPORTS,
    ),
    Wording("channel", "[receive] via NET/", r"(?P<name>[^/]+)/\d+(?P<direct>/GDRDMA)?", variants=_TRANSPORTS),
    Wording("direct_off", "GPU Direct RDMA Disabled for ", r"(?:HCA|GPU.*(?P<far>distance))", unless="NET/Socket"),
    Wording("direct_on", "GPU Direct RDMA Enabled for "),
    Wording(
        "queue_pair",
        " mtu ",
        rf"(?P<mtu>\d) .*?GID (?P<index>{_N}) \((?P<high>[\dA-F]{{1,16}})/(?P<low>[\dA-F]{{1,16}})\)",
    ),
    Wording(
        "setting",
        "NCCL INFO NCCL_",
        r"(?P<name>IB_HCA|IB_DISABLE|IB_GID_INDEX|IB_ROCE_VERSION_NUM|NET|NET_GDR_LEVEL)"
        r" set (?:by environment )?to (?P<value>\S*[^\s.])",
    ),
    Wording("socket_list", "NET/Socket : Using ["),
    Wording("no_device", "No device found", before="NET/IB"),
    Wording("no_device", "Unable to open device ", before="NET/IB"),
    Wording("provider", "Failed to open libibverbs"),
    Wording("provider", "does not support the kernel ABI", r"(?P<broken> )"),
    Wording("provider", "libibverbs: Warning: ", r"(?P<broken>couldn't load driver|no userspace device|couldn't open)"),
    Wording("memlock", "RLIMIT_MEMLOCK is "),
]

PYTORCH = [
    Wording(
        "timeout",
        "collective operation timeout: Work",
        rf"\w+\((?:SeqNum=(?P<seq>{_N}), )?OpType=(?P<op>\w+)(?:, NumelIn=(?P<size>{_N}))?"
        rf"(?:, TensorShape=(?P<shape>\[.*?\]+))?(?:.*?Timeout\(ms\)=(?P<ms>{_N}))?"
        r"(?:.*(?P<folded>\[repeated) \d+x across)?",  # Ray prints one rank's line for many
        rf"(?:\[Rank (?P<member>{_N})\] (?:Watchdog c|C)aught )?$",
    ),
    Wording("failure", "Watchdog caught collective operation timeout", r"(?!: Work\w+\(.*OpType)"),
    Wording(
        "progress",
        "ast enqueued ",
        rf"(?:NCCL )?work: (?P<enqueued>-?{_N}),(?: last started[^,]*,)?"
        rf" last completed (?:NCCL )?work: (?P<completed>-?{_N})",
        _PG,
        "Work update|periodic",
    ),
    Wording("failure", "dump signal", before=r"Received a (?:global )?$|flight recorder $"),
    Wording("failure", "watchdog got stuck for"),
    Wording("failure", "Heartbeat monitor timed out"),
    Wording("failure", "Some NCCL operations have failed or timed out"),
    Wording("absent", " failed to pass monitoredBarrier", before=r"Ranks? (?P<ranks>\d[\d, ]*)$"),
    Wording("lagging", "] finished collective #", r"\d+, but didn't join", r"\[(?P<ranks>\d[\d, ]*)$"),
    Wording("lagging", "] are the lagging ranks", before=r"\[(?P<ranks>\d[\d, ]*)$"),
    Wording("mismatch", "Detected mismatch between collectives", rf"(?:.*?, but Rank (?P<other>{_N}) is running)?"),
    Wording("mismatch", "op.preamble.length <= op.nbytes"),
    Wording("gloo_timeout", "Timed out waiting ", rf"(?P<ms>{_N})ms for (?:recv|send) operation"),
    Wording("closed", "Connection closed by peer", rf"(?P<gloo>){_PEER}", "gloo|pair.cc"),
    Wording("closed", "Read error [", r"(?P<gloo>)(?P<peer>[\w.:]+)\]:\d+: Connection reset"),
    *(
        Wording("closed", anchor, "(?P<store>)", r"(?:DistNetworkError|DistStoreError|got error|RuntimeError): $")
        for anchor in ("Connection reset by peer", "Broken pipe", "ailed to recv, got 0 bytes")
    ),
    Wording("rendezvous", "retrieving ncclUniqueId from [", r"(?!.*(?:reset by|Broken pipe|0 bytes))(?P<root>0)"),
    Wording("rendezvous", " seconds waiting for clients"),
    Wording("rendezvous", "client socket has timed out after", before="Error|\\[E"),
    Wording("rendezvous", "Timed out initializing process group"),
    Wording("rendezvous", "RendezvousTimeoutError", r"\s*$|:", unless="raise|except"),
    Wording("world", "world_size", rf"(?:=|: ?| \.+ )(?P<size>{_N})\b", r"(?<![\w-])$"),
]

PROCESSES = [
    *(Wording("oom", f"{gpu} out of memory", _FATAL, unless=_SURVIVED) for gpu in ("CUDA", "HIP")),
    Wording("oom", "out of memory", _FATAL, r"(?:(?:CUDA|HIP) error: |(?:Cuda|HIP|CUDA) failure.{0,24}')$", _AT_INFO),
    Wording("oom", "MemoryError", rf"(?::|\s*$){_FATAL}", unless=rf"{_SURVIVED}|raise "),
    Wording("oom", "DefaultCPUAllocator: ", "can't allocate memory|not enough memory"),
    Wording("oom", "std::bad_alloc", before=r"(?:instance of '|Error: )$", unless=_SURVIVED),
    Wording("oom", "CUBLAS_STATUS_ALLOC_FAILED", before="error: $", unless=_SURVIVED),
    Wording("oom", "RESOURCE_EXHAUSTED: Out of memory", before="Error"),
    Wording("oom_report", ": Out Of Memory", before=rf"srun: error: (?P<host>[\w.-]+): tasks? (?P<task>{_N})[\d,-]*$"),
    Wording("oom_report", "Detected ", r"[1-9]\d* oom[-_]kill event"),
    Wording("oom_report", "OOMKilled", r"(?!\W+false)"),
    Wording("oom_report", "killed due to the node running low on memory"),
    Wording("gpu_error", "uncorrectable ", r"(?:ECC|NVLink) error", r"(?i)(?:error:|failure) .{0,24}$"),
    Wording("gpu_error", "GPU is lost"),
    Wording("gpu_error", "HW Exception by GPU"),
    Wording("crash", "Memory access fault by GPU"),
    Wording("crash", "Fatal Python error: ", "Segmentation fault|Bus error|Illegal instruction"),
    Wording("crash", "] Caught signal ", r"(?:4|7|8|11) \(", r"\[(?P<host>[\w.-]+):\d+ *:\d+:\d+ *$"),  # UCX
    *(
        Wording(
            "exception",
            f"{suffix}: ",
            r"(?P<message>.{0,120})",
            r"(?:^|: |\]:|>:|\) |Z |\] )(?:\w+\.)*(?P<name>[A-Z]\w*)$" if suffix == "Error" else r"(?:^|: )[\w.]*$",
            r"(?i)warn|\bINFO\b|DEBUG",
        )
        for suffix in ("Error", "Exception")
    ),
    Wording("exception", "AssertionError", r"\s*$", r"(?:^|: )$"),
    Wording("exit", "failed (exitcode: ", rf"(?P<code>-?{_N})\) local_rank: (?P<local>{_N}) \(pid: (?P<pid>{_N})"),
    Wording("summary_host", " host      : ", r"(?P<host>[\w.-]+)"),
    Wording("summary_rank", " rank      : ", rf"(?P<rank>{_N}) "),
    Wording("summary_exit", " exitcode  : ", rf"(?P<code>-?{_N}) \(pid: (?P<pid>{_N})"),
    Wording(
        "exit",
        "srun: error: ",
        rf"(?P<host>[\w.-]+): tasks? (?P<task>{_N})[\d,-]*: "
        rf"(?:Exited with exit code (?P<code>{_N})|(?P<signal>Killed|Segmentation fault|Bus error|Aborted|Terminated))",
    ),
    Wording(
        "exit",
        "noticed that process rank ",
        rf"(?P<rank>{_N}) with PID \d+ on node (?P<host>[\w.-]+) exited on(?: signal (?P<signal>{_N}))?",
    ),
    Wording("exit", " terminated with signal ", r"(?P<signal>SIG\w+)", rf"process (?P<local>{_N})$"),
    Wording("exit", "exits with return code = ", r"(?P<code>-?[1-9]\d{0,3})"),
    Wording("failure", "exited with non-zero status"),
    Wording("failure", "a non-zero exit code"),
    Wording("failure", "Segmentation fault", unless="srun: "),
    Wording("failure", "terminate called after throwing"),
    Wording("cancelled", " CANCELLED AT ", r"\S+(?: DUE TO (?P<why>[A-Z][A-Z ]*[A-Z]))?"),
    Wording("cancelled", "Node failure on ", r"(?P<lost>[\w.-]+)", "srun: error: $"),
]

KERNEL = [
    wording._replace(kernel=True)
    for wording in (
        Wording(
            "xid",
            "NVRM: Xid (",
            rf"(?P<pci>[^)]*)\): (?P<xid>{_N})(?:, pid='?(?P<pid>{_N}))?(?:.*?(?P<mild>Nonfatal|\(None\)\s*$))?",
        ),
        Wording("gpu_error", "SXid (", r"[^)]*\): \d+, Fatal"),
        Wording("gpu_error", "fallen off the bus", unless="Xid"),
        Wording("gpu_error", "GPU reset begin", before="amdgpu"),
        Wording("oom_kill", "ut of memory: Kill", rf"(?:ed)? process (?P<pid>{_N}) \((?P<name>[^)]*)\)"),
        Wording("oom_kill", "oom-kill:constraint=", rf".*?,task=(?P<name>[^,]*),pid=(?P<pid>{_N})"),
        *(Wording("link", anchor, r"(?P<state>(?i:down|up|active))", _NIC) for anchor in ("Link is ", "Link ")),
        Wording("link", "Cable ", r"(?P<state>(?:un)?plugged)", r"mlx5_core (?P<dev>[\d:.a-f]+): Port module event"),
        *(
            Wording("iommu_fault", anchor)
            for anchor in ("AMD-Vi: Event logged [IO_PAGE_FAULT", "DMAR: [DMA Read", "DMAR: [DMA Write")
        ),
    )
]

WORDINGS = NCCL_ERRORS + NCCL_SETUP + PYTORCH + PROCESSES + KERNEL


def fields_of(wording: Wording, head: str, tail: str) -> dict[str, str] | None:
    """The fields of a line, given the text on either side of the anchor; None where it is not of this wording."""
    after = re.match(wording.after, tail, re.ASCII)
    if after is None or (wording.unless and re.search(wording.unless, head)):
        return None
    groups = after.groupdict()
    if wording.before:
        before = re.search(wording.before, head, re.ASCII)
        if before is None:
            return None
        groups.update(before.groupdict())
    if _is_in_a_sample(head, tail):
        return None
    return {name: value for name, value in groups.items() if value is not None}


def _is_in_a_sample(head: str, tail: str) -> bool:
    """A logged prompt or answer may quote any error. A quote that never closes was cut by another rank's line."""
    opened = _OPEN_SAMPLE.search(head) if '"' in head or "'" in head else None
    return opened is not None and opened[1] in tail
