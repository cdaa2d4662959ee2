"""`transport`, for asyncio."""

import asyncio
import contextlib
import socket
import time
from typing import TYPE_CHECKING, Any

from gateway.client import local, protocol
from gateway.client.protocol import Request
from gateway.client.transport import SILENCE, Retries

if TYPE_CHECKING:
    from gateway.client.remote import Remote


async def exchange(home: str, request: Request) -> Any:
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        try:
            local.at_socket(home, connection.connect)  # A Unix socket connects at once or not at all.
        except BlockingIOError:
            raise ConnectionError("the gateway is busy") from None
        async with asyncio.timeout(SILENCE):
            with contextlib.suppress(BrokenPipeError):
                await loop.sock_sendall(connection, bytes(request))
            chunks = []
            while chunk := await loop.sock_recv(connection, 1 << 18):
                chunks.append(chunk)
    return protocol.reply(b"".join(chunks))


async def send(home: str, request: Request, may_start: bool) -> Any:
    retries = Retries(home, may_start)
    while True:
        try:
            return await exchange(home, request)
        except OSError as error:
            await asyncio.sleep(await asyncio.to_thread(retries.recover, error))


async def send_remote(remote: "Remote", request: Request) -> Any:
    began = 0.0
    while True:
        try:
            async with asyncio.timeout(SILENCE):
                context, bearer = await asyncio.to_thread(remote._credentials.current)
                reader, writer = await asyncio.open_connection(remote.host, remote.port, ssl=context)
                remote._has_answered = True
                with contextlib.closing(writer):
                    writer.write(request.with_bearer(bearer))
                    return protocol.reply(await reader.read())
        except OSError as error:
            began = began or time.monotonic()
            await asyncio.sleep(remote._recover(error, time.monotonic() - began))
