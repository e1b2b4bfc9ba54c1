"""/docs in a real Chromium, which may reach only the server. SCREENSHOT=FILE keeps a picture of the page."""

import json
import os
import shutil

from playwright.sync_api import expect, sync_playwright

from servers import Server

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


def try_it_out(page, name):
    """Sends an operation's example, and gives the answer."""
    operation = page.locator(f'.opblock[id$="-{name}"]')
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/v1/**") as exchange:
        operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text(exchange.value.headers["x-request-id"])
    return exchange.value.status, json.loads(exchange.value.body())


def test_the_page_works_with_no_internet(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH"
    with Server(tmp_path) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults = browser.new_page(viewport={"width": 1200, "height": 900}), []
        page.on("pageerror", faults.append)
        page.route(
            lambda url: not url.startswith(f"{server.url}/"),
            lambda route: (faults.append(route.request), route.abort()),
        )
        page.goto(f"{server.url}/docs")
        paths = server.http.get("/openapi.json").json()["paths"]
        expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
        assert try_it_out(page, "list_programs")[0] == 401

        page.locator(".auth-wrapper .authorize").click()
        page.locator(".auth-container input").fill(server.token)
        page.locator(".auth-container button[type=submit]").click()
        page.locator(".auth-container .btn-done").click()
        status, answer = try_it_out(page, "run")
        assert (status, answer["outputs"]["s"]["data"]) == (200, [3, 7])
        if "SCREENSHOT" in os.environ:
            page.screenshot(
                path=os.environ["SCREENSHOT"], full_page=True, clip={"x": 0, "y": 0, "width": 1200, "height": 2200}
            )
        for name in ("create_handle", "save_tensor", "save_program", "open_session"):
            assert try_it_out(page, name)[0] in (200, 201)
        assert try_it_out(page, "read_tensor")[1]["data"] == [1, 2, 3, 4]
        assert try_it_out(page, "call_program")[1]["outputs"]["y"]["data"] == [2, 4]
        assert not faults
