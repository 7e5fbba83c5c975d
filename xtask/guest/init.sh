#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs /checks, and powers off.
/bin/busybox --install -s /bin
chmod 755 /
mkdir -p /proc /sys /dev /tmp /run
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
export PATH=/bin:/usr/bin:/usr/sbin NO_COLOR=1
echo
uname -srm
sh -e /checks && echo 'every guest check passed'
poweroff -f
