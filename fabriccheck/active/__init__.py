"""Real RDMA traffic between nodes, and locating the fault."""
