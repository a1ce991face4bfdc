"""The console's files are served without a key, under headers that keep outside code away."""

import re

import pytest
from harness import Client


@pytest.fixture
def browser(server):
    return Client(server.url, None)


def test_every_file_that_the_page_names_is_served_under_a_strict_policy(server, browser):
    types = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
    page = browser.get("/console").expect(200)
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    answers = {"": page}
    wanted = re.findall(r'(?:src|href)="console/([^"]+)"', page.body.decode())
    for name in wanted:
        if name not in answers:
            answer = answers[name] = browser.get(f"/console/{name}").expect(200)
            assert answer.headers["Content-Type"].startswith(types[name.rpartition(".")[2]])
            wanted += re.findall(r'(?:from |import\()"\./([^"]+)"', answer.body.decode())
    assert {"app.js", "terminal.js", "xterm.js", "base.css"} <= answers.keys()
    assert b"Permission is hereby granted" in answers["xterm.js"].body
    for answer in answers.values():
        rules = (rule.split() for rule in answer.headers["Content-Security-Policy"].split(";"))
        policy = {name: set(sources) for name, *sources in rules}
        assert policy.pop("require-trusted-types-for") == {"'script'"}
        assert policy["default-src"] == policy["frame-ancestors"] == {"'none'"}
        assert set().union(*policy.values()) == {"'none'", "'self'"}
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert answer.headers["Cross-Origin-Opener-Policy"] == "same-origin"
        assert "Set-Cookie" not in answer.headers
        assert server.api_key.encode() not in answer.body


def test_a_browser_is_led_to_the_console_and_other_clients_are_not(browser):
    html = {"Accept": "text/html,*/*"}
    assert browser.request("GET", "/", headers=html).expect(302).headers["Location"] == "console"
    assert browser.get("/console/").expect(302).headers["Location"] == "../console"
    browser.get("/").error(401, "unauthenticated")
    browser.request("GET", "/v1/sandboxes", headers=html).error(401, "unauthenticated")


def test_an_unchanged_file_is_not_sent_again(browser):
    tag = browser.request("HEAD", "/console/app.js").expect(200).headers["ETag"]
    assert (
        not browser.request("GET", "/console/app.js", headers={"If-None-Match": tag})
        .expect(304)
        .body
    )
    browser.request("GET", "/console/api.js", headers={"If-None-Match": tag}).expect(200)


def test_nothing_else_is_under_it(browser):
    for path in ("absent.js", "app.js/more", "../v1/sandboxes", "%2e%2e%2fconsole.cc", "%00"):
        browser.get(f"/console/{path}").error(404, "not_found", "/console")
    browser.post("/console", {}).error(405, "method_not_allowed")
