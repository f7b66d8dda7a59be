"""The interfaces of the five services, in an agent on the test's own reactor."""

import threading

import pytest
import pytest_twisted
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from loops_agent.agent import Agent
from loops_agent.errors import AgentError
from loops_agent.net import bridge
from loops_agent.testing.sandbox import counts, tree, write


@pytest_twisted.async_yield_fixture()
async def services(sandbox, site):
    from twisted.internet import reactor

    write(sandbox.files / "a.txt", b"x")
    write(sandbox.files / ".hidden", b"x")
    sandbox.folder_job("queue", target="there", transfer="later")
    sandbox.set("jobs", "night", {"kind": "transfer", "target": "there"})
    agent = Agent(sandbox.home, reactor)
    agent.startService()
    yield agent
    await agent.stopService()


async def until(agent, condition):
    while not condition():
        await deferLater(agent.reactor, 0.02)


@pytest_twisted.ensureDeferred
async def test_the_crawler_previews_and_performs(services, sandbox, site):
    found = await services.crawler.preview(services.new_run("job"), services.config.jobs["job"].source)
    assert ([name[-5:] for name in found.taken], len(found.left_out), site.files) == (["a.txt"], 1, {})
    assert isinstance(performed := services.crawler.perform(services.new_run("job")), Deferred)
    assert counts(await performed) == {"status": "ok", "created": 1}


@pytest_twisted.ensureDeferred
async def test_the_transporter_tests_and_delivers_what_is_queued(services, sandbox, site):
    target = services.config.targets["there"]
    assert "Uploads and deletions work" in await services.transporter.test(services.new_run("job"), target)
    await services.crawler.perform(services.new_run("queue"))
    assert (await services.transporter.perform(services.new_run("night"))).created == 1
    assert site.holds(sandbox.files) == {"a.txt": b"x"}
    site.fault = lambda request: request.answer(401)
    with pytest.raises(AgentError, match="user name and password"):
        await services.transporter.test(services.new_run("job"), target)


@pytest_twisted.ensureDeferred
async def test_cancelling_the_schedulers_deferred_cancels_the_run(services, site):
    released = threading.Event()
    site.fault = lambda request: not released.wait(60)
    running = services.scheduler.run("job")
    await until(services, lambda: site.seen)
    [run] = services.scheduler.active()
    running.cancel()
    with pytest.raises(CancelledError):
        await running
    assert (await services.scheduler.when_ended(run)).status == "cancelled"
    released.set()
    await services.scheduler.pause("job")
    assert (await services.scheduler.run("job")).status == "postponed"
    assert (await services.scheduler.run("job", force=True)).status == "ok"


@pytest_twisted.ensureDeferred
async def test_the_logger_gives_lines_and_metrics(services):
    await services.scheduler.run("job")
    while not (lines := await services.logger.recent(text="1 created")):
        await deferLater(services.reactor, 0.02)
    assert lines[0].job == "job"
    assert b'job",status="ok"} 1' in await services.logger.metrics()
    with pytest.raises(AgentError):
        await services.logger.test_notifications()  # as no channel is set


@pytest_twisted.ensureDeferred
async def test_the_loader_fires_with_a_result_or_fails_for_a_bad_request(services, sandbox):
    loader = services.getServiceNamed("loader")
    result = await loader.install("loops-agent-none", dry_run=True)
    assert result.status == "failed" and "source" in result.message
    with pytest.raises(AgentError):
        await loader.install("--index-url=x")
    assert not tree(sandbox.home.plugins)


@pytest_twisted.ensureDeferred
async def test_requests_of_runs_go_through_the_agents_own_reactor(services):
    assert await services.in_thread(bridge.reactor) is services.reactor
