# shellcheck shell=dash
# Beside another program's hook on a cgroup, which must go on working. It drops pings of one size.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

script sender 'for _ in 1 2 3; do wget -q http://127.0.0.1:7002/; sleep 0.1; done
ping -c 1 -W 5 127.0.0.1 && ! ping -c 1 -W 1 -s 1200 127.0.0.1 && echo the firewall holds'

# beside MODE
beside() {
    step "beside a hook that is $1"
    within "$1" firewall "/sys/fs/cgroup/$1" "$1"
    within "$1" retryscope run --probes sockets -- sender >/tmp/report 2>&1 || true
}

beside shared
shows 'the firewall holds' 'ECONNREFUSED  *1  *3 '
beside exclusive
shows 'another program has a hook'
beside overridable
shows 'another program has a hook'
within overridable sender 2>&1 | grep 'the firewall holds'
