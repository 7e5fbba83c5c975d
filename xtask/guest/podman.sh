# shellcheck shell=bash
# The image, started as the manual has it, beside a container with a retry bug.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

retryscope() { podman exec retryscope retryscope "$@"; }
documented=$(sed -n '/^sudo podman run/,/[^\\]$/{s/^sudo //;p}' /deployment.md)
line=$(grep -n 'the call site' /guest/billing.py | cut -d: -f1)

step 'load the images'
systemctl start dbus
podman load --quiet --input /retryscope.tar
podman load --quiet --input /workload.tar

step "under the runtime's seccomp profile, with only the documented capabilities"
bash -c "$documented"
podman logs --follow retryscope >/tmp/daemon.log 2>&1 &
await logged 'watching this host'
grep -E '^(Seccomp|CapBnd):' "/proc/$(podman inspect --format '{{.State.Pid}}' retryscope)/status" >/tmp/report
shows 'Seccomp:.2' 'CapBnd:.000001c0002810c4'
metric 'probe_up{probe="tls"} 1'

step 'a loop inside TLS in another container'
podman run --detach --name billing-1 localhost/workload:1
await metric 'failures_total{service="billing",target="127.0.0.1:8443",error="HTTP 503"} [1-9]'
await found "at fetch_rates (/app/billing.py:$line)"
await found unbounded
retryscope findings >/tmp/report
shows 'unbounded' 'GET /rates' 'billing'

step 'the history outlasts the container'
podman rm --force --time 0 billing-1
podman stop retryscope
[ "$(podman inspect --format '{{.State.ExitCode}}' retryscope)" = 0 ]
podman rm retryscope
podman run --rm --volume retryscope:/var/lib/retryscope:ro retryscope:0.1.0 findings >/tmp/report
shows 'no daemon is running' 'GET /rates'

step 'what keeps it from starting names its remedy'
attached=${documented/--detach/--rm}
refused 'seccomp profile' bash -c "${attached/,SYS_ADMIN/}"
echo confidentiality >/sys/kernel/security/lockdown
refused 'lockdown=integrity' bash -c "$attached"
