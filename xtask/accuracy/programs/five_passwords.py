"""Checks that five wrong passwords are each denied. None is tried twice."""

import base64
import http.client

PASSWORDS = ["alpha", "bravo", "charlie", "delta", "echo"]

for password in PASSWORDS:
    connection = http.client.HTTPConnection("127.0.0.1", 9000)
    credentials = base64.b64encode(f"ada:{password}".encode()).decode()
    connection.request("GET", "/account", headers={"Authorization": f"Basic {credentials}"})
    assert connection.getresponse().status == 401
    connection.close()
print(len(PASSWORDS), 0)
