import pytest

from gateway.client import GatewayError, QueueFull, Unavailable, protocol


def response(status, body):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


@pytest.mark.parametrize(("status", "body"), [("200 OK", "<html>"), ("404 Not Found", '{"detail": "none"}')])
def test_another_kind_of_server_is_called_that(status, body):
    with pytest.raises(Unavailable, match=f"{status}' is not a gateway"):
        protocol.reply(response(status, body))


def test_a_refusal_keeps_its_kind_and_words():
    with pytest.raises(QueueFull, match="too many"):
        protocol.reply(response("507 Full", '{"error": "too many"}'))


@pytest.mark.parametrize("id", ["", ".", ".3", "x"])
def test_a_malformed_id_never_stands_for_all_jobs(id):
    with pytest.raises(GatewayError, match="not a job id"):
        protocol.feed(None, id, (), 0)
