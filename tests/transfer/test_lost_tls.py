import asyncio
import ssl

from aiohttp import web

from gateway.security.ca import Authority
from gateway.transfer import channel
from gateway.transfer.relay import abort, taken_over


def test_a_tls_connection_that_is_lost_can_still_be_written_to_and_hung_up(tmp_path):
    authority = Authority(str(tmp_path / "ca"))
    authority.certify_host(["127.0.0.1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.host_file)

    async def run():
        loop = asyncio.get_running_loop()
        taken, over = loop.create_future(), asyncio.Event()

        async def handle(request):
            await request.read()
            with taken_over(request.transport) as stream:
                taken.set_result(stream)
                await over.wait()
            raise asyncio.CancelledError

        async with await loop.create_server(web.Server(handle), "127.0.0.1", 0, ssl=context) as server:
            trust = ssl.create_default_context(cadata=authority.certificate())
            _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trust)
            writer.write(channel.request("pool/join", {}))
            stream = await taken
            writer.transport.abort()
            await stream.finished.wait()
            stream.write(b"too late")
            abort(stream.writer.transport)
            assert await stream.reader.read() == b""
            over.set()

    asyncio.run(run())
