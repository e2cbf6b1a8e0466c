"""A simulated device: `python -m umhpy_example.device [PORT]`."""

import argparse
import contextlib
import json
import socketserver
import time


class Device(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Session)
        self.port = self.server_address[1]
        self.variables: dict[str, object] = {"speed": 1.5, "recipe": "bread", "setpoint": 20}
        self._started = time.monotonic()

    def answer(self, request: str) -> str:
        match request.split(" ", 2):
            case ["GET", "uptime"]:
                return f"OK {int(time.monotonic() - self._started)}"
            case ["GET", name] if name in self.variables:
                return f"OK {json.dumps(self.variables[name])}"
            case ["SET", name, value] if name in self.variables:
                self.variables[name] = json.loads(value)
                return f"OK {value}"
        return "ERR no such variable"


class _Session(socketserver.StreamRequestHandler):
    server: Device

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            for line in self.rfile:
                number, request = line.decode().strip().split(" ", 1)
                self.wfile.write(f"{number} {self.server.answer(request)}\n".encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, nargs="?", default=7010)
    port = parser.parse_args().port
    try:
        with Device(port) as device, contextlib.suppress(KeyboardInterrupt):
            print(f"listening on 127.0.0.1:{device.port}", flush=True)
            device.serve_forever()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {port}: {error}")
