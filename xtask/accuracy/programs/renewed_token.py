"""Takes every 401 for an expired token, gets a new one and asks again. Only the length of the recording ends it."""

import http.client
import secrets
import time

ROUNDS = 30


def get(path: str, headers: dict[str, str]) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", 9000)
    connection.request("GET", path, headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


def new_token() -> str:
    get("/token", {})
    return secrets.token_hex(16)


rounds = 1
while get("/account", {"Authorization": f"Bearer {new_token()}"}) == 401 and rounds < ROUNDS:
    rounds += 1
    time.sleep(0.1)
print(2 * rounds, rounds - 1)
