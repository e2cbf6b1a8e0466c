"""The image's health check: does /healthz answer 200? It runs often, so it imports little."""

import os
import socket
import sys


def urls() -> list[str]:
    """Returns the URLs that a gateway has recorded in a `data_dir` in the volume."""
    found = []
    for folder, _, files in os.walk("/data"):
        if "api-url" in files:
            with open(f"{folder}/api-url") as file:  # noqa: PTH123
                found += file.read().split()
    # On a full disk the gateway cannot record its URL.
    return found or ["http://127.0.0.1:8080"]


def status_line(url: str) -> str:
    scheme, _, address = url.partition("://")
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    connection = socket.create_connection((host, int(port)), timeout=4)
    if scheme == "https":
        import ssl

        # The certificate is for the gateway's public name, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = context.wrap_socket(connection)
    with connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return connection.makefile("rb").readline(100).decode("latin-1").strip()


for url in urls():
    try:
        answer = status_line(url)
    except (OSError, ValueError) as error:
        answer = str(error)
    print(f"{url}/healthz: {answer}")
    if answer.startswith("HTTP/1.1 200"):
        sys.exit(0)
sys.exit(1)
