"""A healthy server, with and without TLS. It answers with the length of what it was sent."""

import http.server
import os
import ssl
import threading


class Healthy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        length = b"%d" % len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(length), length))

    do_POST = do_PUT = do_GET


secure = http.server.ThreadingHTTPServer(("127.0.0.1", 8443), Healthy)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(os.environ["CERT"], "key.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=secure.serve_forever, daemon=True).start()
http.server.ThreadingHTTPServer(("127.0.0.1", 8081), Healthy).serve_forever()
