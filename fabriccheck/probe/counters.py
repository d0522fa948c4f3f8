"""The counters of errors, flaps and congestion. Each read can be a firmware call, so the others are left."""

from .kernel import known, names, number, numbered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .kernel import Record, Report

# Only those that a port has are read. Lines: the InfiniBand standard's, mlx5, bnxt_re, ionic, irdma, efa, the rest.
WANTED = """
symbol_error link_downed link_error_recovery port_rcv_errors port_xmit_discards port_xmit_wait
  local_link_integrity_errors excessive_buffer_overrun_errors port_rcv_remote_physical_errors
  port_rcv_data port_xmit_data
local_ack_timeout_err packet_seq_err out_of_sequence out_of_buffer req_transport_retries_exceeded roce_adp_retrans
  rx_icrc_encapsulated np_cnp_sent np_ecn_marked_roce_packets rp_cnp_handled rp_cnp_ignored
to_retransmits seq_err_naks_rcvd max_retry_exceeded oos_drop_count rx_roce_discards unrecoverable_err
  tx_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts
req_tx_retry_excd_err req_rx_pkt_seq_err resp_rx_outouf_seq resp_rx_outof_buf tx_rdma_ack_timeout
  rx_rdma_mtu_discard_pkts rx_rdma_cnp_pkts tx_rdma_cnp_pkts rx_rdma_ecn_pkts
ip4InDiscards ip6InDiscards cnpSent cnpHandled cnpIgnored RxECNMrkd
rx_drops rdma_read_wr_err rdma_write_wr_err
tx_bps_limit_drop_cnt rx_bps_limit_drop_cnt tx_pps_limit_drop_cnt rx_pps_limit_drop_cnt
  rx_err_pkt tx_err_pkt rx_cnp_pkt tx_cnp_pkt retry_exceeded_err rcvd_seq_err out_of_seq_request
"""


def read_counters(_report: "Report", device: str) -> "Record":
    """By port number, as text. Outside the device's own network namespace a port shows none."""
    wanted, ports = set(WANTED.split()), {}
    for port in numbered(device + "/ports"):
        folders = ["%s/ports/%d/%s/" % (device, port, name) for name in ("counters", "hw_counters")]
        values = {name: number(folder + name) for folder in folders for name in names(folder) if name in wanted}
        ports[str(port)] = known(**values) or None
    return ports
