ssh: {user: root, key: /etc/fabriccheck/key, known_hosts: /etc/fabriccheck/known_hosts, port: 22}
nccl_version: 2.20
env:
  NCCL_IB_TC: 106
hosts:
  - gpu[01-02]
  - {name: gpu65, address: 192.0.2.65, port: 2222}
expect:
  gpus: 8
  rate: 400
groups:
  infiniband:
    hosts: ["ib[1-2]", gpu65]
    ssh:
      jump: bastion.example
      accept_new_host_keys: true
    nccl_version: 2.21+
    env:
      NCCL_IB_HCA: =mlx5_0:1,mlx5_1:1
    expect:
      - hosts: ib1
        fabric: ["mlx5_[0-1]"]
        ports: 2
        firmware: 28.43.*
    waivers:
      - check: port.rate
        hosts: ib2
        reason: A new cable is on order
        expires: 2027-03-31
