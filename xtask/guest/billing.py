"""A service that asks its partner again and again, over HTTPS unless it has an argument. The partner is always busy."""

import http.client
import http.server
import ssl
import sys
import threading
import time


class Partner(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.send_response_only(503)
        self.send_header("Content-Length", "0")
        self.end_headers()


def fetch_rates(partner: http.client.HTTPConnection) -> bool:
    partner.request("GET", "/rates")  # the call site
    reply = partner.getresponse()
    reply.read()
    return reply.status == 200


def main(is_plain: bool) -> None:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 8080 if is_plain else 8443), Partner)
    partner = http.client.HTTPConnection("127.0.0.1", 8080)
    if not is_plain:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("/app/cert.pem", "/app/key.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        trust = ssl.create_default_context(cafile="/app/cert.pem")
        partner = http.client.HTTPSConnection("127.0.0.1", 8443, context=trust)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while not fetch_rates(partner):
        time.sleep(0.2)


main(len(sys.argv) > 1)
