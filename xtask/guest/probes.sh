# shellcheck shell=dash
# Every probe and every fault, on real programs.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

step 'Redis, DNS, a crash loop, functions in C and Go, and TLS in Go'
script redis 'read -r _; printf -- "-LOADING\r\n"; sleep 1'
nc -ll -p 6379 -e /bin/redis &
redis=$!
cd /tmp
printf 'HTTP/1.1 503 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' >busy
openssl s_server -quiet -HTTP -accept 127.0.0.1:8443 -cert /cert.pem -key /key.pem &
https=$!
await listens 8443
cat >retries <<'SCRIPT'
for _ in 1 2 3; do
    { printf '*1\r\n$4\r\nPING\r\n'; sleep 1; } | nc 127.0.0.1 6379
    timeout 1 nslookup -type=a db.test. 127.0.0.1
    /bin/rmdir /missing
    sleep 0.1
done >/dev/null 2>&1
stock patient
go-stock
SSL_CERT_FILE=/cert.pem go-client https://127.0.0.1:8443/busy
SCRIPT
retryscope run --probes sockets,syscalls,tls --function /bin/stock:reserve_stock \
    --function '/bin/go-stock:main.(*shelf).reserve' -- sh /tmp/retries >report 2>&1 || true
stop $redis $https
# Under emulation, a program's first attempts may come before its library has been probed.
shows 'redis LOADING' 'dns:db.test' '/bin/rmdir  *run  *exit 1' 'GET /busy  *HTTP 503  *1  *[3-6] ' \
    'returned -5  *1  *4 ' 'at main (.*stock.c:26' 'returned an error  *1  *4 ' 'at main.main (.*stock.go:41'

step 'TLS in programs that switch stacks or run under seccomp, and HTTP on a Unix socket'
python3 /guest/wire.py serve &
wire=$!
# Unlike OpenSSL's, this server takes several clients at once.
python3 - <<'SCRIPT' &
import http.server, ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/cert.pem", "/key.pem")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8444), http.server.BaseHTTPRequestHandler)
server.RequestHandlerClass.protocol_version, server.RequestHandlerClass.log_message = "HTTP/1.1", lambda *_: None
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
SCRIPT
https=$!
await listens 8080
await listens 8444
cat >fragile <<'SCRIPT'
python3 /guest/coroutines.py gevent 8444
python3 /guest/coroutines.py seccomp 8444
ruby /guest/fibers.rb 8444
python3 /guest/wire.py vectors
SCRIPT
retryscope run --duration 4m -- sh /tmp/fragile >report 2>&1 || true
stop $wire $https
shows 'gevent is unharmed' 'seccomp is unharmed' 'ruby is unharmed' 'unix:/tmp/app.sock  *PUT /busy  *HTTP 503  *1  *3 ' \
    'GET /busy  *HTTP 501' '12 attempts on 2'

step 'a hook in Python'
cat >overflow.py <<'SCRIPT'
import socket, time
for attempt in range(9):
    socket.socket().connect_ex(("127.0.0.1", 1))
    time.sleep(min(0.1, 1e99**attempt))
SCRIPT
retryscope run --hooks -- python3 overflow.py >report 2>&1 || true
shows 'crash_after_retry' 'OverflowError' 'at <module> (overflow.py:3)'

step retryscope inject
httpd -f -p 127.0.0.1:8000 -h /tmp &
await listens 8000
retryscope inject --time-limit 1m --times 3 -- sh -c 'until timeout 2 wget -qO- http://127.0.0.1:8000/busy; do sleep 0.1; done' >report 2>&1
stop $!
shows 'refused  *yes  *4+' 'reset  *yes  *4+' '503  *yes  *4+' '429  *yes  *4+' 'silence  *yes  *4+'

step retryscope demo
retryscope demo >report 2>&1 || true
# Under emulation the spin may be too slow and uneven to be told from many callers.
shows 'unbounded  inventory'
