#!/bin/sh
# shellcheck disable=SC2016 # What is in single quotes is for another shell.
# What must work on every kernel. The host-wide daemon is tried only here, where the host is ours.
set -eu

step() { printf '\n$ %s\n' "$*"; }

# await COMMAND...: until it succeeds.
await() {
    for _ in $(seq 120); do
        "$@" && return
        sleep 0.5
    done
    echo "gave up waiting for: $*"
    cat /tmp/daemon.log
    return 1
}

found() { retryscope findings --kind unbounded,no_backoff | grep -q "$1"; }
metric() { wget -qO- http://127.0.0.1:10066/metrics | grep -q "$1"; }

start_daemon() {
    retryscope daemon 2>/tmp/daemon.log &
    daemon=$!
    await grep -q 'watching this host' /tmp/daemon.log
}

stop() {
    kill "$@"
    wait "$@" 2>/dev/null || true
}

# refused WORDS COMMAND...
refused() {
    words=$1
    shift
    "$@" 2>&1 | tee /dev/stderr | grep -q -- "$words"
}

step retryscope doctor
retryscope doctor >/tmp/doctor
cat /tmp/doctor
# The guest has no OpenSSL, so the tls probe can only be loaded.
grep -q 'tls  *loaded' /tmp/doctor

step 'Redis, DNS, and a crash loop, with the probes of functions loaded'
cat >/tmp/retries <<'SCRIPT'
printf '#!/bin/sh\nread -r _; printf -- "-LOADING\\r\\n"; sleep 1\n' >/tmp/redis
chmod +x /tmp/redis
nc -ll -p 6379 -e /tmp/redis &
sleep 2
for _ in 1 2 3; do
    { printf '*1\r\n$4\r\nPING\r\n'; sleep 1; } | nc 127.0.0.1 6379
    nslookup -type=a db.test. 127.0.0.1
    /bin/rmdir /missing
    sleep 0.1
done
kill $!
SCRIPT
retryscope run --function "$(find /lib* /usr -name libc.so.6 2>/dev/null | head -n 1):close" -- sh /tmp/retries >/tmp/report 2>&1 || true
cat /tmp/report
grep -q 'redis LOADING' /tmp/report
grep -q 'dns:db.test' /tmp/report
grep -q 'at /tmp/retries\|at busybox+0x' /tmp/report
grep -q '/bin/rmdir  *run  *exit 1' /tmp/report

step retryscope inject
httpd -f -p 127.0.0.1:8000 -h /tmp &
sleep 1
retryscope inject --fault refused,503 --times 5 -- sh -c 'until wget -qO- http://127.0.0.1:8000/doctor; do sleep 0.1; done' >/tmp/report
stop $!
cat /tmp/report
grep -q 'refused  *yes  *6+' /tmp/report
grep -q '503  *yes  *6+' /tmp/report

step retryscope demo
retryscope demo

step 'a loop that was there before the daemon'
printf '#!/bin/sh\nuntil wget -q "$1" 2>/dev/null; do sleep 0.1; done\n' >/bin/retry
chmod +x /bin/retry
mkdir -p /sys/fs/cgroup/system.slice/early.service
sh -c 'echo $$ >/sys/fs/cgroup/system.slice/early.service/cgroup.procs; exec retry http://127.0.0.1:7000/' &
early=$!
sleep 1
start_daemon
await found "retry\[$early\] → 127.0.0.1:7000"
await found 'at /bin/retry'
await metric 'retries_total{service="early.service",target="127.0.0.1:7000"} [1-9]'
stop $early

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
stop $daemon

step 'what would blind it'
refused 'hostPID' unshare -p -f --mount-proc retryscope daemon
refused 'mount the host' unshare -m sh -c 'mkdir /tmp/part; mount --bind /sys/fs/cgroup/system.slice /tmp/part
    umount /sys/fs/cgroup; mount -t tmpfs none /proc/1; touch /proc/1/cgroup; exec retryscope daemon'

step 'a host with only cgroup v1'
rmdir /sys/fs/cgroup/system.slice/early.service
umount /sys/fs/cgroup
mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup
mkdir /sys/fs/cgroup/legacy.service
start_daemon
sh -c 'echo $$ >/sys/fs/cgroup/legacy.service/cgroup.procs; exec retry http://127.0.0.1:7001/' &
await found 'legacy.service'
if grep cgroup2 /proc/mounts; then exit 1; fi
stop $! $daemon
