# shellcheck shell=dash
# This kernel's verifier accepts every probe, and each sees its self-test.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

step retryscope doctor
retryscope doctor >/tmp/report || true
shows 'ok  *tls  *saw' 'ok  *python  *saw' 'This host is ready'
