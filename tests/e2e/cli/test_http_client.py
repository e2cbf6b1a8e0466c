"""The HTTP client of the command line and of plans, against a server that sends scripted bytes."""

import asyncio
import contextlib

import pytest

from harness import free_port
from umhpy._util import http_client
from umhpy._util.http_client import HttpClient, NotSent, RequestFailed

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n"
HANG_UP = None


@contextlib.asynccontextmanager
async def scripted(*script):
    """Yields a client, and the requests on each connection. Each request gets the next reply."""
    replies, connections, writers = list(script), [], []

    async def serve(reader, writer):
        connections.append(requests := [])
        writers.append(writer)
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while True:
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(replies.pop(0))
                if replies[:1] == [HANG_UP]:
                    return replies.pop(0)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/base/"
        with contextlib.closing(HttpClient(url, "secret")) as client:
            yield client, connections
    for writer in writers:
        writer.close()
    await asyncio.sleep(0)


def test_it_reuses_its_connection_and_follows_no_redirect_or_proxy(monkeypatch):
    elsewhere = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", elsewhere)
    redirect = f"HTTP/1.1 307 Moved\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n".encode()

    async def scenario():
        async with scripted(b"HTTP/1.1 100 Continue\r\n\r\n" + OK, redirect) as (client, seen):
            assert (await client.request("GET", "/a", b"", 30)).json() == {}
            assert await client.request("GET", "/b", b"", 30) == (307, b"")
        ((first, second),) = seen
        assert first.startswith(b"GET /base/a ")
        assert b"Authorization: Bearer secret\r\n" in second

    asyncio.run(scenario())


def test_a_body_is_streamed_before_it_ends_and_a_stalled_connection_is_not_reused():
    async def scenario():
        async with scripted(CHUNKED, OK) as (client, connections):
            assert await client.start("GET", "/", b"", 30) == 200
            assert await client.read_chunk(30) == b"one"
            with pytest.raises(RequestFailed, match="timed out"):
                await client.read_chunk(0.01)
            assert await client.request("GET", "/", b"", 30) == (200, b"{}")
        assert len(connections) == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([b"", HANG_UP], "closed the connection"),
        ([CHUNKED, HANG_UP], "closed the connection"),
        ([b"SSH-2.0\r\n\r\n"], "no valid HTTP response"),
        ([CHUNKED + b"3\r\ntwo\r\n"], "is larger than"),
        ([OK.replace(b"{}", b"[]")], "not from a umhpy gateway"),
    ],
)
def test_a_bad_response_fails_as_a_request_that_may_have_arrived(script, words, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_RESPONSE", 5)

    async def scenario():
        async with scripted(*script) as (client, _):
            with pytest.raises(RequestFailed, match=words) as raised:
                (await client.request("GET", "/", b"", 30)).json()
        assert not isinstance(raised.value, NotSent)

    asyncio.run(scenario())


def test_a_refused_connection_is_not_sent_and_shows_no_password():
    client = HttpClient(f"http://me:password@127.0.0.1:{free_port()}", None)
    with pytest.raises(NotSent, match=r"^cannot reach the gateway at 127.0.0.1:\d+: .* refused$"):
        asyncio.run(client.request("GET", "/", b"", 30))
