# shellcheck shell=dash
# What the checks are made of.
set -eu

step() { printf '\n[%s s] %s\n' "$(cut -d. -f1 /proc/uptime)" "$*"; }

# await COMMAND...: until it succeeds.
await() {
    deadline=$(($(date +%s) + ${patience:-150}))
    while [ "$(date +%s)" -lt $deadline ]; do
        "$@" && return
        sleep 1
    done
    echo "gave up waiting for: $*"
    cat /tmp/daemon.log
    retryscope findings
    return 1
}

# shows PATTERN...: each is in the report, which is printed.
shows() {
    cat /tmp/report
    for pattern; do
        grep -q -- "$pattern" /tmp/report || { echo "not shown: $pattern" && return 1; }
    done
}

# refused WORDS COMMAND...
refused() {
    words=$1
    shift
    if "$@" >/tmp/report 2>&1; then return 1; fi
    shows "$words"
}

child_of() { tr -d " " <"/proc/$1/task/$1/children"; }
listens() { netstat -ltn | grep -q ":$1 "; }
logged() { grep -q -- "$1" /tmp/daemon.log; }
metric() { timeout 20 wget -qO- http://127.0.0.1:10066/metrics | grep -q "$1"; }
found() { retryscope findings --kind unbounded,no_backoff | grep -q "$1"; }

# start_daemon COMMAND...
start_daemon() {
    : >/tmp/daemon.log
    "$@" 2>/tmp/daemon.log &
    # shellcheck disable=SC2034 # For the caller.
    daemon=$!
    await logged 'watching '
}

stop() {
    kill "$@"
    wait "$@" 2>/dev/null || true
}

# script NAME TEXT: makes a command.
script() {
    printf '#!/bin/sh\n%s\n' "$2" >"/bin/$1"
    chmod +x "/bin/$1"
}

# shellcheck disable=SC2016 # These are for another shell.
{
    script retry 'until wget -q "$1" 2>/dev/null; do sleep 0.1; done'
    script within 'cgroup=/sys/fs/cgroup/$1; shift; mkdir -p $cgroup; echo $$ >$cgroup/cgroup.procs; exec "$@"'
}
