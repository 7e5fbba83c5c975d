#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a guest that is a whole Debian. It hands over to systemd, which runs /checks and powers off.
/bin/busybox --install -s /bin
mkdir /debian
mount -t tmpfs -o mode=755,size=90% none /debian
tar -xf /debian.tar -C /debian
rm /debian.tar
cp -r /guest /checks /retryscope.deb /retryscope-*.tar.gz /debian
cat >/debian/etc/systemd/system/checks.service <<'UNIT'
[Unit]
After=basic.target

[Service]
Environment=NO_COLOR=1 SYSTEMD_PAGER= TERM=dumb
ExecStart=sh -c "echo; sh -e /checks && echo 'every guest check passed'; systemctl poweroff --force --force"
StandardOutput=tty
UNIT
exec switch_root /debian /lib/systemd/systemd --unit=checks.service --show-status=no
