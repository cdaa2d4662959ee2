"""Both clients against one real gateway, with held jobs so that nothing runs."""

import asyncio
import inspect
import os
import signal
import threading

import pytest

from gateway.classad import parse
from gateway.client import Client, GatewayError, JobId, NoSuchJob, Status, Unavailable, aio
from gateway.client.operations import Operations

HELD = {"universe": "local", "executable": "/bin/true", "hold": True}
pytestmark = pytest.mark.usefixtures("gateway")


class Awaited:
    """The asyncio client behind blocking calls, so that one test serves both."""

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(aio.Client(), name)(*arguments, **options)
            return [each async for each in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


def test_both_clients_have_the_same_methods():
    def methods(of):
        return {name: inspect.signature(method) for name, method in vars(of).items() if name[0] != "_"}

    assert methods(Client) == methods(aio.Client)
    assert methods(Operations).items() <= methods(Client).items()


@pytest.mark.parametrize("make", [Client, Awaited])
def test_every_method(make, monkeypatch):
    monkeypatch.setattr("gateway.client.operations.PAGE", 2)
    client = make()
    before = client.latest_event()
    items = [{"size": size} for size in (1, 2, 3)]
    submission = client.submit(HELD | {"+Size": "$(size)", "colour": "red"}, count=2, items=items)
    ((cluster, count),) = submission.clusters
    assert count == 6 and "colour" in submission.warnings[0]
    assert [job["Size"] for job in client.query(cluster, constraint="ProcId > 0", limit=4)] == [1, 2, 2, 3]
    assert [dict(job) for job in client.query(f"{cluster}.5", attributes=["size"])] == [{"Size": 3}]
    assert client.edit({"Twice": parse("Size * 2"), "Note": "1 + 1"}, cluster, constraint="Size > 2") == (
        2,
        2,
    )
    assert list(client.values(["Twice", "Note"], f"{cluster}.4")) == [[6, "1 + 1"]]
    client.edit({"DeferralTime": 2**40}, cluster)
    assert client.release(cluster) == (6, 6)
    assert client.hold(JobId(cluster, 0), reason="wait", subcode=4) == (1, 1)
    assert client.job(f"{cluster}.0")["HoldReasonSubCode"] == 4
    with pytest.raises(TimeoutError):
        client.wait(cluster, timeout=0.01)
    assert client.remove(cluster) == (6, 6)
    client.wait(cluster)
    past = client.history(cluster, limit=3)
    assert [(job["ProcId"], job["JobStatus"]) for job in past] == [(n, Status.REMOVED) for n in (5, 4, 3)]
    kinds = [event.type for event in client.events(JobId(cluster, 0), after=before)]
    assert kinds == ["Submitted", "Edited", "Released", "Deferred", "Held", "Removed"]
    with pytest.raises(NoSuchJob):
        client.job("999.0")


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda client: client.remove(), "name the jobs"),
        (lambda client: client.hold(constraint=" "), "name the jobs"),
        (lambda client: client.edit({"owner": "root"}, 1), "cannot be edited"),
        (lambda client: client.edit({"a b": 1}, 1), "not an attribute name"),
        (lambda client: client.edit({"Big": "x" * 300_000}, 1), "256 KB"),
        (lambda client: list(client.values(["1"] * 1001)), "length <= 1000"),
        (lambda client: list(client.query(constraint="(" * 100_000)), "cannot read"),
        (lambda client: client.submit("queue", count=2), "own queue statement"),
        (lambda client: client.request("POST", "jobs/query", {"limt": 1}), "unknown field"),
        (lambda client: client.request("POST", "jobs/query", {"after": [2**70, 0]}), "not valid"),
        (lambda client: client.request("POST", "jobs/query", {"owner": "x" * (33 << 20)}), "32 MB"),
    ],
)
def test_a_mistake_is_explained(mistake, complaint):
    with pytest.raises(GatewayError, match=complaint):
        mistake(Client())


def test_followers_and_waiters_carry_on_through_a_crash_of_the_server(gateway):
    async def scenario():
        client = aio.Client()
        ((cluster, _),) = (await client.submit(HELD)).clusters
        follower = client.events(cluster, follow=True)
        assert (await anext(follower)).type == "Submitted"
        waiting = asyncio.gather(anext(follower), client.wait(cluster))
        await client.latest_event()
        os.kill(gateway.processes()["server"][0], signal.SIGKILL)
        await client.remove(cluster)
        return (await waiting)[0].type

    assert asyncio.run(scenario()) == "Removed"


def test_a_cancelled_submission_creates_nothing(monkeypatch):
    reached, cancelled, send = threading.Event(), threading.Event(), Client._send

    def slow_send(client, request):
        reached.set()
        cancelled.wait()
        return send(client, request)

    async def scenario():
        submitting = asyncio.create_task(aio.Client().submit(HELD | {"+Cancelled": True}))
        await asyncio.to_thread(reached.wait)
        submitting.cancel()
        await asyncio.wait([submitting])
        cancelled.set()

    monkeypatch.setattr(Client, "_send", slow_send)
    asyncio.run(scenario())
    assert list(Client().query(constraint="Cancelled")) == []


def test_a_client_may_be_told_not_to_start_a_gateway(tmp_path):
    with pytest.raises(Unavailable, match="no gateway is running"):
        Client(tmp_path, start=False).latest_event()


@pytest.mark.parametrize("asked", ["POST jobs/teleport", "DELETE status"])
def test_a_route_that_the_gateway_lacks_does_not_pass_for_a_job_that_is_gone(asked):
    with pytest.raises(GatewayError, match=r"has no route .* older release") as failure:
        Client().request(*asked.split())
    assert not isinstance(failure.value, NoSuchJob)


def test_the_openapi_description_is_whole_and_true():
    document = Client().request("GET", "openapi.json")
    schemas = document["components"]["schemas"]
    operations = [operation for path in document["paths"].values() for operation in path.values()]

    def references(node):
        if isinstance(node, dict) and "$ref" in node:
            yield node["$ref"].removeprefix("#/components/schemas/")
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from references(child)

    assert set(references(document)) == set(schemas)
    assert all(operation["summary"] for operation in operations)
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    assert not any("steward" in path for path in document["paths"])
    for method, path in (("get", "status"), ("post", "jobs/summary"), ("post", "events/query")):
        (name,) = references(document["paths"][f"/v1/{path}"][method]["responses"]["200"])
        assert Client().request(method.upper(), path).keys() == schemas[name]["properties"].keys()
