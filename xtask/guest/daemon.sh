# shellcheck shell=dash disable=SC2016 # What is in single quotes is for another shell.
# The host-wide daemon, which is tried only here, where the host is ours.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

step 'as a user with three capabilities, in a cgroup namespace, beside a hook, with a loop that was there first'
within system.slice/early.service retry http://127.0.0.1:7000/ &
early=$!
firewall /sys/fs/cgroup shared
mkdir -p /run/retryscope /var/lib/retryscope
chown 999 /run/retryscope /var/lib/retryscope
needed=+bpf,+perfmon,+net_admin
start_daemon within pod /usr/bin/unshare --cgroup /usr/bin/setpriv --reuid 999 --regid 999 --clear-groups \
    --inh-caps $needed --ambient-caps $needed --bounding-set -all,$needed retryscope daemon
await found "retry\[$early\] → 127.0.0.1:7000"
await metric 'retries_total{service="early.service",target="127.0.0.1:7000"} [1-9]'
grep '^CapPrm:[[:space:]]*0*$' "/proc/$daemon/status"
if ping -c 1 -W 1 -s 1200 127.0.0.1; then exit 1; fi
stop $early

step 'a loop in PID and cgroup namespaces of its own'
within system.slice/boxed.service /usr/bin/unshare --pid --cgroup --kill-child retry http://127.0.0.1:7003/ &
await metric 'retries_total{service="boxed.service",target="127.0.0.1:7003"} [1-9]'
await found "retry\[$(child_of $!)\] → 127.0.0.1:7003"
kill -KILL $!

step 'one address in two network namespaces'
unshare -n sh -c 'ip link set lo up; exec retry http://127.0.0.1:8080/' &
first=$!
unshare -n sh -c 'ip link set lo up; exec retry http://127.0.0.1:8080/' &
second=$!
in_own_scope() { found "retry\[$1\] → 127.0.0.1:8080 in net:\[$(readlink "/proc/$1/ns/net" | tr -dc 0-9)\]"; }
await in_own_scope $first
await in_own_scope $second
stop $first $second

step 'the dialled address behind a redirect'
for module in /modules/*; do insmod "$module"; done
ip route add 198.51.100.0/24 dev lo src 127.0.0.1
nft 'add table ip nat; add chain ip nat out { type nat hook output priority -100; }'
nft add rule ip nat out ip daddr 198.51.100.7 tcp dport 80 redirect to :9090
httpd -f -p 127.0.0.1:9090 -h /run &
server=$!
retry http://198.51.100.7/missing &
redirected=$!
await found "retry\[$redirected\] → 198.51.100.7:80"
metric 'failures_total{.*target="198.51.100.7:80",error="HTTP 404"}'
if metric 9090; then exit 1; fi
stop $redirected $server
retryscope findings
stop "$daemon"

step 'what would blind it'
refused 'hostPID' unshare -p -f --mount-proc retryscope daemon
refused 'cgroupns=host' within pod /usr/bin/unshare --cgroup --mount sh -c '
    umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /proc/1; touch /proc/1/cgroup
    exec retryscope daemon'

step "in the namespaces of a pod, with the capabilities and the address of the DaemonSet"
mkdir -p /var/log/containers
id=$(printf '%064d' 7)
touch "/var/log/containers/orders-7d9f8b6c5d-x2x9k_shop_api-$id.log"
rm -r /run/retryscope /var/lib/retryscope
granted=+bpf,+perfmon,+net_admin,+dac_read_search,+sys_ptrace,+checkpoint_restore,+setuid,+setgid
start_daemon within pod /usr/bin/unshare --cgroup --net --mount sh -c 'ip link set lo up; exec "$@"' - \
    /usr/bin/setpriv --no-new-privs --bounding-set -all,$granted retryscope daemon --listen '[127.0.0.1]:10066'
within "kubepods/cri-containerd-$id.scope" retry http://127.0.0.1:7005/ &
await found '→ 127.0.0.1:7005$'
await found 'shop/orders/api'
stop $! "$daemon"

step 'in PID and cgroup namespaces, watching its own subtree'
start_daemon within pod /usr/bin/unshare --pid --cgroup --kill-child --mount-proc sh -c '
    umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
    retry http://127.0.0.1:7004/ & echo $! >/tmp/inner
    exec retryscope daemon --cgroup /sys/fs/cgroup --state-dir /tmp/state'
await found "retry\[$(cat /tmp/inner)\] → 127.0.0.1:7004"
kill "$(child_of "$daemon")"
wait "$daemon"

step 'a host with only cgroup v1'
umount /sys/fs/cgroup
mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup
start_daemon retryscope daemon
within legacy.service retry http://127.0.0.1:7001/ &
await found 'legacy.service'
await found 'at /bin/retry'
if grep cgroup2 /proc/mounts; then exit 1; fi
stop $! "$daemon"
mount -t cgroup2 cgroup2 /sys/fs/cgroup
