import gzip
import subprocess
import sys
import threading
import time

import pytest
import pytest_twisted
from treq.client import HTTPClient
from treq.testing import StubTreq
from twisted.web.iweb import IAgent, IResponse
from twisted.web.resource import Resource
from twisted.web.util import redirectTo
from zope.interface.verify import verifyObject

from loops_agent.errors import Cancelled
from loops_agent.net import addresses, bridge, curl
from loops_agent.net.agent import CurlAgent
from loops_agent.net.client import Client, RequestFailed, escaped
from loops_agent.net.multi import Multi
from loops_agent.net.settings import Connection
from support import dav
from support.faulty import FaultySite
from support.processes import free_port


@pytest.fixture
def ask(sandbox):
    client = Client(Connection(timeout=2), sandbox.home, bridge.reactor(), per_host=2)

    def ask(url, method="GET", **options):
        return bridge.wait(client.request(method, url, **options))

    ask.client = client
    yield ask
    bridge.wait(client.close())


def test_a_body_goes_out_and_comes_back(ask, site):
    assert ask(f"{site.url}/caf\u00e9 %2F", "PUT", body=b"a\0b").status == 201
    assert site.files == {"/caf\u00e9 /": b"a\0b"}
    assert ask(f"{site.url}/caf\u00e9 %2F").body == b"a\0b"
    assert ask(f"{site.url}/none", "HEAD").status == 404


@pytest_twisted.ensureDeferred
async def test_it_works_on_the_main_reactor(sandbox, site):
    from twisted.internet import reactor

    client = Client(Connection(), sandbox.home, reactor)
    assert (await client.request("GET", f"{site.url}/none")).status == 404
    await client.close()


@pytest.mark.parametrize(
    ("url", "asked"),
    [
        ("http://my_host.invalid", "http://my_host.invalid/"),
        ("http://R1--a.invalid:80/A#b", "http://r1--a.invalid/A"),
        ("http://[::1]:81/50%?a=%ff+b", "http://[::1]:81/50%?a=%ff+b"),
        ("http://faß.bücher.invalid:81/é", "http://xn--fa-hia.xn--bcher-kva.invalid:81/%C3%A9"),
    ],
)
def test_unusual_addresses_are_asked_for_as_written(sandbox, site, url, asked):
    """The site plays the proxy, so no name is looked up."""
    client = Client(Connection(proxy=site.url), sandbox.home, bridge.reactor())
    site.fault = lambda request: request.answer(200, request.path.encode())
    assert bridge.wait(client.request("GET", url)).body.decode() == asked
    bridge.wait(client.close())


@pytest.mark.parametrize("host", ["a b", "%41", "a\\b", "\u2603..", "[fe80::1%25lo]"])
def test_a_bad_host_name_is_a_failed_request(host):
    with pytest.raises(RequestFailed, match="no valid host"):
        escaped(f"http://{host}/")


def test_credentials_stay_with_their_origin(ask, site):
    with FaultySite() as other:
        site.fault = lambda request: request.answer(302, Location=f"{other.url}/b", Set_Cookie="a=b")
        assert ask(f"{site.url}/a", credentials={"X-Key": "secret"}).url == f"{other.url}/b"
        assert site.seen[0][2]["X-Key"] == "secret"
        assert not {"X-Key", "Cookie"} & set(other.seen[0][2])
        assert ask(f"{site.url}/a", "POST", body=b"").status == 302


@pytest.mark.parametrize(("location", "cause"), [("file:///x", "must start with"), ("/a", "more than 5 times")])
def test_bad_redirects_are_refused(ask, site, location, cause):
    site.fault = lambda request: request.answer(302, Location=location)
    with pytest.raises(RequestFailed, match=cause):
        ask(site.url)


def test_the_limit_counts_inflated_bytes(ask, site):
    site.fault = lambda request: request.answer(200, gzip.compress(bytes(10**6)), Content_Encoding="gzip")
    assert ask(site.url).body == bytes(10**6)
    with pytest.raises(RequestFailed, match="larger than the limit"):
        ask(site.url, limit=10**5)


def test_only_reads_are_repeated_after_a_fault(ask, site):
    site.fault = lambda request: len(site.seen) % 2 and request.answer(502)
    assert ask(site.url).status == 404
    assert ask(site.url, "POST", body=b"").status == 502


def test_retry_after_is_waited_for(ask, site):
    times = []
    site.fault = lambda request: times.append(time.time()) or (len(times) == 1 and request.answer(429, Retry_After=1))
    assert ask(site.url).status == 404
    assert times[1] - times[0] >= 0.99


def test_a_host_gets_few_connections(ask, site):
    gate = threading.BoundedSemaphore(2)

    def fault(request):
        admitted = gate.acquire(blocking=False)
        time.sleep(0.02)
        if admitted:
            gate.release()
        return request.answer(200 if admitted else 400)

    site.fault = fault
    started = [bridge.submit(ask.client.request("GET", site.url)) for _ in range(10)]
    assert {future.result().status for future in started} == {200}


def test_a_long_queue_can_be_dropped(ask, site):
    def admit(host):
        if site.seen:
            raise Cancelled

    site.fault = lambda request: not queued.wait(60)
    queued = threading.Event()
    started = [bridge.submit(ask.client.request("GET", site.url, admit=admit)) for _ in range(2000)]
    queued.set()
    assert sum(isinstance(future.exception(60), Cancelled) for future in started) >= 1998


def test_a_private_address_is_not_asked_on_behalf_of_a_public_one(ask, site):
    with pytest.raises(RequestFailed, match="private or loopback"):
        ask(site.url, public_only=True)
    assert site.seen == []


def test_a_name_that_changes_its_address_is_caught(ask, site):
    ask.client._addresses["127.0.0.1"] = []
    with pytest.raises(RequestFailed, match="private or loopback"):
        ask(site.url, public_only=True)
    assert site.seen == []


@pytest.mark.parametrize("address", ["10.0.0.1", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "100.64.0.1", "0.0.0.0"])
def test_private_addresses(address):
    assert not addresses.is_public(address)


def test_failures_name_their_cause(ask, tmp_path):
    with pytest.raises(RequestFailed, match="Nothing answers"):
        ask(f"http://127.0.0.1:{free_port()}/", retry=False)
    with dav.nginx(tmp_path / "nginx", tls=True) as server, pytest.raises(RequestFailed, match="not trusted"):
        ask(server.settings["url"])


def test_waiting_can_be_given_up(ask, site):
    def check():
        raise Cancelled

    site.fault = lambda request: len(site.seen) == 1 and time.sleep(1)
    with pytest.raises(Cancelled):
        bridge.wait(ask.client.request("GET", site.url), check)
    assert ask(site.url).status == 404


class Echo(Resource):
    isLeaf = True

    def render(self, request):
        if request.path == b"/old":
            return redirectTo(b"/new", request)
        request.setHeader("X-Method", request.method)
        return request.path + request.content.read()


@pytest_twisted.ensureDeferred
async def test_requests_and_responses_pass_through_treq(sandbox):
    from twisted.internet import reactor

    client = Client(Connection(), sandbox.home, reactor, http=StubTreq(Echo()))
    response = await client.request("POST", "http://127.0.0.1/a", body=b"-body")
    assert (response.status, response.headers["x-method"], response.body) == (200, "POST", b"/a-body")
    assert (await client.request("GET", "http://127.0.0.1/old")).body == b"/new"
    with pytest.raises(RequestFailed, match="larger than the limit"):
        await client.request("GET", "http://127.0.0.1/long", limit=3)
    await client.close()


@pytest_twisted.ensureDeferred
async def test_the_agent_serves_treq_like_any_other(sandbox, site):
    from twisted.internet import reactor

    multi = Multi(reactor)
    agent = CurlAgent(multi, curl.options(Connection(), sandbox.home, site.url))
    verifyObject(IAgent, agent)
    await (await HTTPClient(agent).put(f"{site.url}/a", json={"big": "x" * 200_000})).content()
    verifyObject(IResponse, agent.latest)
    assert await (await HTTPClient(agent).get(f"{site.url}/a")).json() == {"big": "x" * 200_000}
    multi.close()


def test_a_process_has_one_reactor_also_after_a_fork(site):
    script = f"""
import os, sys
from loops_agent.home import Home
from loops_agent.net import bridge, client, settings
def status():
    web = client.Client(settings.Connection(), Home("."), bridge.reactor())
    return bridge.wait(web.request("GET", "{site.url}")).status
assert status() == 404 and "twisted.internet.reactor" not in sys.modules
if not os.fork():
    os._exit(status() != 404)
sys.exit(os.wait()[1])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
