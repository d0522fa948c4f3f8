"""Read one RDMA device, then the settings of the interfaces that it uses."""

from .kernel import known, number
from .rdma import manages_switches, read_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .kernel import Record, Report

ARP_SETTINGS = ("arp_ignore", "arp_announce", "arp_filter", "rp_filter")


def read_with_interfaces(report: "Report", root: str, folder: str, device: "Record", skip: "set[str]") -> "Record":
    """The device's own fields, and three more: `links` by name, `nics` and `switch_management`."""
    driver = device.get("driver", "")
    found, below = read_device(report, root, folder, driver)
    report(found)
    if "network" not in skip:
        report({"links": {name: read_settings(root, name) for port in found["ports"] for name in netdevs(port)}})
        if "qos" not in skip:
            from .qos import read_qos

            # (the NIC's own interface, its QoS, the interfaces that share it)
            roce = [(port, below[port["number"]]) for port in found["ports"] if port.get("link_layer") == "Ethernet"]
            report({"nics": [(nic, read_qos(root, device, p["number"], nic), netdevs(p)) for p, nic in roce if nic]})
    return {"switch_management": manages_switches(folder, driver, found["ports"])}


def netdevs(port: "Record") -> "set[str]":
    return {item["netdev"] for item in (port, *port.get("gids", ())) if "netdev" in item}


def read_settings(root: str, name: str) -> "Record":
    """The kernel uses the higher of the interface's value and that of "all"."""
    settings = known(carrier_changes=number(root + "/sys/class/net/" + name + "/carrier_changes"))
    folder = root + "/proc/sys/net/ipv4/conf/"
    for setting in ARP_SETTINGS:
        own, shared = number(folder + name + "/" + setting), number(folder + "all/" + setting)
        if own is not None and shared is not None:
            settings[setting] = max(own, shared)
    return settings
