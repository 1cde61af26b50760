import asyncio

import pytest

from lrp.serve import listener
from lrp.serve.web import make_app


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        pytest.param(b"POST /route HTTP/1.1\r\nHost", b"", id="half-a-head"),
        pytest.param(
            b"POST /nowhere HTTP/1.1\r\nContent-Length: 9\r\n\r\n", b"404", id="refused-body"
        ),
    ],
)
def test_a_caller_that_stalls_where_no_handler_waits_is_disconnected(monkeypatch, sent, answer):
    monkeypatch.setattr(listener, "HEAD_TIMEOUT_S", 0.05)

    async def main():
        with listener.bind("127.0.0.1", 0, "") as sock:
            server = listener.Listener(make_app([]), sock)
            reader, writer = await asyncio.open_connection(*sock.getsockname())
            writer.write(sent)
            received = await asyncio.wait_for(reader.read(), 60)
            writer.close()
            await server.stop(linger=False)
        return received

    assert asyncio.run(main())[9:12] == answer
