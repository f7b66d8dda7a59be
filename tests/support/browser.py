import subprocess
from contextlib import contextmanager, suppress
from functools import cache

from playwright.sync_api import Error, sync_playwright

from support.processes import ROOT, program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        yield browser
        browser.close()


@contextmanager
def window(browser):
    """A context of its own. It is emptied and left to end with the browser, as closing one can hang for ever."""
    context = browser.new_context()
    try:
        yield context
    finally:
        for page in context.pages:
            with suppress(Error):
                page.goto("about:blank")


@cache
def _axe():
    folder = ROOT / ".tools/axe"
    script = folder / "node_modules/axe-core/axe.min.js"
    if not script.exists():
        command = [
            program("npm"),
            "install",
            "--prefix",
            folder,
            "--no-audit",
            "--no-fund",
            "--ignore-scripts",
            "axe-core@4",
        ]
        subprocess.run(command, check=True, capture_output=True)
    return script.read_text()


def assert_accessible(page):
    """axe-core finds no serious or critical violation on the page as it stands."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(_axe())
    found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
    serious = [(v["id"], [n["html"] for n in v["nodes"][:3]]) for v in found if v["impact"] in ("serious", "critical")]
    assert not serious, f"{page.url}: {serious}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
