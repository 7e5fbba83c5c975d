# shellcheck shell=dash disable=SC2016 # What is in single quotes is for another shell.
# The Debian package, from its installation through the first alert to its removal, and then the tarball.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

property() { systemctl show --value --property "$1" retryscope; }
alerts() { wget -qO- http://127.0.0.1:9090/api/v1/alerts | grep -q "$1"; }
is_open() { retryscope findings --open --kind unbounded | grep -q "$1"; }
is_silent() { ! is_open "$1"; }
has_restarted() { [ "$(property NRestarts)" = 1 ] && systemctl is-active --quiet retryscope; }
journalctl --follow --output cat --unit retryscope >/tmp/daemon.log &

step 'install'
dpkg --install /retryscope.deb
systemctl status retryscope
systemd-analyze verify --man=no retryscope.service
systemd-analyze security retryscope | tail -n 1
grep -E '^(Uid|CapEff)' "/proc/$(property MainPID)/status" >/tmp/report
shows 'Uid:.[1-9]' 'CapEff:.0*4$'
retryscope --version

step 'the first alert'
sed 's/30s/2s/' /usr/share/retryscope/prometheus.yml >/tmp/prometheus.yml
cp /usr/share/retryscope/*.rules.yml /tmp
systemd-run --unit scraper prometheus --config.file /tmp/prometheus.yml --storage.tsdb.path /tmp/series
retryscope demo >/tmp/report 2>&1 || true
# Under emulation the spin may be too slow and uneven to be told from many callers.
shows 'unbounded  inventory'
await alerts RetryscopeUnbounded
systemctl stop scraper

step "a unit's loops, with their call sites and the host's own files"
systemd-run --unit holder flock /run/held sleep 600
systemd-run --unit waiter sh -c 'until flock --nonblock /run/held true; do sleep 0.05; done'
systemd-run --unit shipper --uid nobody retry http://127.0.0.1:24224/
await is_open 'at /usr/bin/retry'
await is_open '→ /run/held$'
await metric 'retries_total{service="shipper.service"'
retryscope findings --open

step 'silence one'
printf '[[ignore]]\nservice = "shipper.service"\nknd = []\n' >>/etc/retryscope/config.toml
if systemctl reload retryscope; then exit 1; fi
await logged 'did you mean'
sed -i '/^knd/d' /etc/retryscope/config.toml
systemctl reload retryscope
await is_silent 24224
is_open /run/held
# The waiter would end by itself once the holder has gone.
systemctl stop waiter shipper
systemctl stop holder

step 'the watchdog'
[ "$(property NRestarts)" = 0 ]
kill -STOP "$(property MainPID)"
await has_restarted

step 'with the tls probe, as the manual has it'
mkdir -p /etc/systemd/system/retryscope.service.d
sed -n '/^\[Service\]/,/^```/p' /usr/share/doc/retryscope/docs/deployment.md | sed '$d' \
    >/etc/systemd/system/retryscope.service.d/override.conf
sed -i 's/^probes = .*/probes = ["sockets", "syscalls", "tls"]/' /etc/retryscope/config.toml

step 'an upgrade keeps the config and the history'
before=$(property MainPID)
dpkg --install /retryscope.deb
[ "$(property MainPID)" != "$before" ]
metric 'probe_up{probe="tls"} 1'
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest -keyout /tmp/key -out /tmp/cert 2>/dev/null
printf 'HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' >/tmp/busy
systemd-run --unit https --working-directory /tmp openssl s_server -quiet -HTTP -accept 127.0.0.1:8443 -cert cert -key key
systemd-run --unit fetcher sh -c 'until curl -sfk https://127.0.0.1:8443/busy; do sleep 0.1; done'
await metric 'failures_total{service="fetcher.service".*HTTP 503'
systemctl stop https fetcher
found 24224
echo "memory: $(property MemoryCurrent) bytes"

step 'and so does a removal, but not a purge'
dpkg --remove retryscope
if systemctl is-active retryscope; then exit 1; fi
grep -q shipper.service /etc/retryscope/config.toml
[ -s /var/lib/retryscope/history.db ]
dpkg --purge retryscope
if ls -d /var/lib/retryscope || ls -d /etc/retryscope; then exit 1; fi

step 'the tarball, as the manual has it'
rm -rf /etc/systemd/system/retryscope.service.d
userdel retryscope
cd /
tar -xOf retryscope-*.tar.gz --wildcards '*/docs/deployment.md' | sed -n '/^## The tarball/,/^## /s/^sudo //p' | sh -ex
[ "$(readlink "/proc/$(property MainPID)/exe")" = /usr/local/bin/retryscope ]
metric 'probe_up{probe="syscalls"} 1'
/usr/local/bin/retryscope demo >/tmp/report 2>&1 || true
shows 'unbounded  inventory'
cat /tmp/daemon.log
