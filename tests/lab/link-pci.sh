#!/bin/bash
# link-pci.sh COMMAND...: run it in a guest, in a mount namespace of its own (unshare -m).
# Soft-RoCE devices lack the "device" link of real cards, without which NCCL crashes. Cover /sys/class/infiniband with
# a tree of links that adds it.
set -eu
tree=$(mktemp -d)
for device in /sys/class/infiniband/*; do
    name=${device##*/}
    mkdir "$tree/$name"
    ln -s "$(readlink -f "$device")"/* "$tree/$name/"
    pci=$(readlink -f "/sys/class/net/$(<"$device/parent")/device")
    ln -s "${pci%/virtio*}" "$tree/$name/device"
done
mount --bind "$tree" /sys/class/infiniband
exec "$@"
