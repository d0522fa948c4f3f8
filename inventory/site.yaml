# Two jobs on two fabrics, with the site's expectations and a waiver.
ssh:
  user: root
  key: ~/.ssh/id_ed25519
  jump: admin@bastion.example
nccl_version: 2.21+
env:
  NCCL_SOCKET_IFNAME: eth0
expect:
  gpus: 8
  ports: 8
groups:
  roce:
    env:
      NCCL_IB_TC: 106
    hosts:
      - gpu[01-08].cluster.example
      - {name: spare, address: 192.0.2.65, port: 2222}
    expect:
      - rate: 400
        firmware: ["28.43.*"]
      - hosts: spare
        rate: 200
    waivers:
      - check: vendor.firmware
        hosts: spare
        reason: Its cards are due to be replaced
        expires: 2027-03-31
  infiniband:
    nccl_version: 2.20.5
    hosts:
      - ib[1-4].cluster.example
    expect:
      fabric: ["mlx5_[0-7]"]
