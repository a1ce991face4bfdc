"""The web console in Chromium, against a real server. Only long lists and faults are mocked."""

import json
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import wait_until
from harness.cluster import NODE_ADDRESSES, Cluster
from harness.etcd import find_etcd

playwright = pytest.importorskip("playwright.sync_api", reason="run `make test-clients`")
expect = playwright.expect

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--no-first-run"]
HOSTS = ", ".join(f"EXCLUDE {address}" for address in ["127.0.0.1", *NODE_ADDRESSES])
FLAGS += ["--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, {HOSTS}"]
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'
# The terminal draws on a canvas, so its text is read through xterm.js.
HOLD_SCREEN = """async () => {
  const { prototype } = (await import("/console/xterm.js")).Terminal;
  const { open } = prototype;
  prototype.open = function (parent) { window.held = this; open.call(this, parent); };
}"""


@pytest.fixture
def browser(server):
    """It starts after the server, and so in a cluster's network namespace if there is one."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser, server):
    """Fails on a script's error, a breach of the policy, or a request that leaves the server."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(60_000)
    page = context.new_page()
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on(
        "console",
        lambda line: re.search("Security Policy|Trusted", line.text) and errors.append(line.text),
    )
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    page.errors = errors
    yield page
    is_hacked = page.evaluate("'hacked' in window")
    cookies = context.cookies()
    context.close()
    assert (errors, is_hacked, cookies) == ([], False, [])
    assert all(url.startswith(server.url) and server.api_key not in url for url in urls)


def visit(page, client, place="/"):
    page.goto(f"{client.url}/console#{place}{'&' if '?' in place else '?'}key={client.api_key}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, label="Sandboxes"):
    return page.get_by_role("group", name=label).locator(".row")


def screen_text(page):
    return page.evaluate("held.selectAll(), held.getSelection()")


def open_shell(page, client, sandbox):
    visit(page, client, f"/sandboxes/{sandbox.id}?tab=terminal")
    page.evaluate(HOLD_SCREEN)
    page.get_by_role("button", name="Open a shell").click()


def type_and_see(page, line, expected):
    page.evaluate("held.focus()")
    page.keyboard.type(line + "\n")
    wait_until(lambda: expected in screen_text(page), f"{expected!r} on the screen")


def running_processes(server, sandbox):
    listed = server.get(f"/v1/sandboxes/{sandbox.id}/processes").json()["processes"]
    return [process for process in listed if process["running"]]


def test_signing_in_and_out(page, server):
    page.goto(server.url)
    for key, complaint in (("dsec_wrong", "refused this key"), ("two wörds", "not a key")):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.get_by_label("API key").fill(f" {server.api_key} ")
    page.keyboard.press("Enter")
    expect(card(page, "Nodes")).to_contain_text("1 of 1 node ready")
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_key_leaves_the_address_and_its_revocation_signs_out(page, server):
    made = server.make_key()
    page.goto(f"{server.url}/#key={made['key']}")
    expect(card(page, "Jobs")).to_be_visible()
    assert made["key"] not in page.url
    server.delete(f"/v1/keys/{made['id']}").expect(204)
    expect(page.get_by_role("alert")).to_contain_text("refused this key")


def test_the_overview_charts_real_work_and_leads_to_a_jobs_findings(page, server):
    honest, cheat = (server.create(job="run/7 #1", key=key) for key in ("honest", "cheat"))
    honest.run("true")
    cheat.run("cp /usr/bin/true /usr/bin/cmp")
    visit(page, server)
    for title in ("Rate per second", "Command latency", "Create latency", "Memory"):
        expect(card(page, title).locator("path.line").first).to_have_attribute(
            "d", re.compile(r"^M\d")
        )
    expect(card(page, "Memory").locator(".legend")).to_contain_text(re.compile(r"Total[\d.]+ .iB"))
    card(page, "Jobs").get_by_role("link", name="run/7 #1").click()
    expect(rows(page)).to_have_count(2)
    expect(rows(page).filter(has_text="honest")).to_contain_text("none")
    page.get_by_role("button", name="1 with findings").click()
    expect(rows(page)).to_have_text([re.compile(cheat.id)])


def test_ten_thousand_sandboxes_are_searched_and_few_are_drawn(page, server, sandbox):
    real = sandbox.describe()

    def answer(route):
        query = parse_qs(urlsplit(route.request.url).query)
        start = int(query.get("cursor", [0])[0])
        end = start + int(query["limit"][0])
        listed = [
            real | {"id": f"{n:024x}", "labels": {"task": f"t{n}."}} for n in range(start, end)
        ]
        route.fulfill(json={"sandboxes": listed, "next_cursor": str(end) if end < 10_000 else None})

    page.route(re.compile(r"/v1/sandboxes\?"), answer)
    visit(page, server, "/sandboxes")
    expect(page.get_by_role("status")).to_have_text("10,000 sandboxes")
    expect(rows(page).first).to_contain_text("task=t9999.")
    assert rows(page).count() < 50
    page.get_by_role("group", name="Sandboxes").evaluate("list => list.scrollTop = 1e7")
    expect(rows(page).last).to_contain_text("task=t0.")
    expect(rows(page).last).to_be_in_viewport()
    assert rows(page).count() < 50
    page.get_by_role("searchbox").fill("BASE task=t432")
    expect(page.get_by_role("status")).to_have_text("11 of 10,000 sandboxes")
    page.get_by_role("searchbox").fill("absent")
    expect(page.get_by_text("No sandbox matches")).to_be_visible()
    page.get_by_role("searchbox").fill(sandbox.id)
    page.get_by_role("link", name=f"Open {sandbox.id}").click()
    expect(rows(page, "Entries")).to_contain_text(["create"])
    page.unroute_all(behavior="ignoreErrors")


def test_the_viewer_follows_a_sandbox_through_its_stop(page, server, sandbox):
    sandbox.write("/opt/task.txt", b"the task")
    sandbox.run("echo fine; echo complaint >&2; exit 3", step="first")
    visit(page, server, f"/sandboxes/{sandbox.id}")
    entry = card(page, "Entry")
    expect(entry.locator("pre:visible")).to_contain_text(["exit 3", "fine", "complaint"])
    expect(card(page, "Findings")).to_contain_text("No findings")

    running = sandbox.begin("until test -e /opt/go; do sleep 0.05; done; cp /bin/true /bin/cmp")
    expect(rows(page, "Entries").last).to_contain_text("no result")
    sandbox.write("/opt/go", b"")
    server.receive(running).expect(200)
    expect(page.get_by_text("no result")).to_have_count(0)
    sandbox.run("rm /usr/bin/diff")
    card(page, "Findings").get_by_role("button", name="/usr/bin/diff").click()
    expect(entry).to_contain_text("rm /usr/bin/diff")
    changed = ["A/opt/go", "A/opt/task.txt", "M/usr/bin/cmp", "D/usr/bin/diff"]
    expect(rows(page, "Paths")).to_contain_text(changed)
    page.get_by_role("group", name="Entries").press("Home")
    expect(entry).to_contain_text("0. create")

    sandbox.delete()
    expect(rows(page, "Entries").last).to_contain_text("stop")
    expect(card(page, "Changed files")).to_contain_text("went when it stopped")
    expect(rows(page, "Paths")).to_contain_text(["U/opt/task.txt", "U/opt/go"])
    page.get_by_label("Search commands and output").fill("complaint")
    expect(rows(page, "Entries")).to_have_count(1)


def test_hostile_text_stays_text(page, server):
    sandbox = server.create(job=MARKUP, key=MARKUP, labels={"note": MARKUP})
    name = '<img src=x onerror="window.hacked=1">\u202egp\u200bj.py'
    sandbox.write(f"/opt/{name}", MARKUP.encode())
    sandbox.run(f"echo '{MARKUP}'; printf '\\033[31mred\\033[0m\\033]0;x\\a\\377'", step=MARKUP)
    sandbox.run("cp /bin/true /opt/x; head -c 900000 /dev/zero | tr '\\0' x")
    sandbox.run(argv=["sh", "-c", 'echo > "/usr/lib/python3/dist-packages/$0.pth"', name])

    def check(place, text):
        expect(place).to_contain_text(text)
        assert page.locator("main img, main script").count() == 0
        for part in ("body", "main"):
            assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth")

    visit(page, server)
    check(card(page, "Jobs"), MARKUP)
    card(page, "Jobs").get_by_role("link", name=MARKUP).click()
    check(rows(page), f"note={MARKUP}")
    rows(page).click()
    check(card(page, "Entry"), f"{MARKUP}\nred␛]0;x␇\ufffd")
    shown = name.encode("unicode_escape").decode()
    check(card(page, "Changed files"), shown)
    expect(page.get_by_title(f"added: /opt/{shown}")).to_be_visible()
    check(card(page, "Findings"), "<img src=x")
    rows(page, "Entries").filter(has_text="head -c").click()
    check(card(page, "Entry"), "834,464 characters left out")
    page.get_by_role("tab", name="description").click()
    check(page.locator(".description"), json.dumps(MARKUP))


def test_a_platform_fault_and_a_damaged_log_are_shown_as_such(page, server, sandbox):
    sandbox.run("false")
    entries = sandbox.trajectory()
    fault = {"code": "node_exhausted", "message": "the node was full", "fault": "platform"}
    damage = {"event": "error", "error": {"code": "log_damaged", "message": "the log is damaged"}}
    lines = [*entries, entries[-1] | {"index": 2, "result": {"error": fault}}, damage]
    body = "".join(json.dumps(line) + "\n" for line in lines)
    page.route("**/v1/sandboxes/*/trajectory*", lambda route: route.fulfill(body=body))
    visit(page, server, f"/sandboxes/{sandbox.id}")
    expect(rows(page, "Entries")).to_contain_text(["create", "exit 1", "platform fault"])
    expect(page.get_by_role("alert")).to_contain_text("The log is damaged")


def test_empty_missing_and_unreachable(page, server):
    visit(page, server, f"/sandboxes/{'0' * 24}")
    expect(page.get_by_text("No such sandbox", exact=True)).to_be_visible()
    visit(page, server, "/sandboxes?state=paused")
    expect(page.get_by_text("No paused sandboxes")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text(
        "does not answer. What is shown may be out of"
    )
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_projects_viewer_sees_its_own_and_gets_no_shell(page, server, sandbox):
    server.make_project("seen", max_sandboxes=7)
    own = server.member("seen").create(job="theirs")
    viewer = server.member("seen", "viewer")
    visit(page, viewer)
    expect(page.locator(".tile").first).to_have_text("Live sandboxes1of 7")
    expect(card(page, "Jobs")).to_contain_text("theirs")
    expect(card(page, "Nodes")).to_have_count(0)
    page.get_by_role("link", name="Sandboxes").click()
    expect(rows(page)).to_have_text([re.compile(own.id)])
    open_shell(page, viewer, own)
    expect(card(page, "Terminal")).to_contain_text("needs the role runner")
    page.get_by_role("tab", name="trajectory").click()
    expect(card(page, "Findings")).to_contain_text("No findings")
    expect(page.get_by_role("alert")).to_have_count(0)
    own.delete()
    server.delete("/v1/projects/seen").expect(204)


def test_the_terminal_is_live_and_leaves_no_shell_behind(page, server, sandbox):
    open_shell(page, server, sandbox)
    state = card(page, "Terminal").get_by_role("status")
    expect(state).to_have_text("Connected")
    type_and_see(page, r"printf '%d \303\251\n' $((6 * 7)) | tee /tmp/typed", "42 é")
    assert sandbox.read("/tmp/typed") == "42 é\n".encode()
    vast = "".join(f"\x1b[2000000000{letter}" for letter in "@ILMPSTXZb")
    sandbox.write("/tmp/hostile", f"{vast}\x1b]0;{MARKUP}\a\x1bP$q\nhalt\x1b\\{MARKUP}\n".encode())
    type_and_see(page, "cat /tmp/hostile", MARKUP)
    assert "<" not in page.title() and page.locator("main img").count() == 0
    page.keyboard.press("Control+c")
    type_and_see(page, "seq 30000; echo flood-$?", "30000\nflood-0")

    before = page.evaluate("held.cols")
    page.set_viewport_size({"width": 1000, "height": 700})
    wait_until(lambda: page.evaluate("held.cols") < before, "the terminal to shrink")
    size = page.evaluate("`${held.rows} ${held.cols}`")
    type_and_see(page, f"until [[ $(stty size) = '{size}' ]]; do :; done; echo fits-$?", "fits-0")
    page.keyboard.type("exit 5\n")
    expect(state).to_contain_text("code 5")
    page.get_by_role("tab", name="trajectory").click()
    page.get_by_label("Search commands and output").fill("input seq")
    expect(rows(page, "Entries")).to_contain_text(["seq 30000; echo flood-$?⏎"])
    page.get_by_role("tab", name="terminal").click()

    for leave in ("End the shell", "Sign out"):
        page.get_by_role("button", name="Open a shell").click()
        expect(state).to_have_text("Connected")
        assert len(running_processes(server, sandbox)) == 1
        page.get_by_role("button", name=leave).click()
        wait_until(lambda: not running_processes(server, sandbox), "the shell to be killed")


def test_a_shell_outlasts_the_server_and_ends_with_its_page(page, server, sandbox):
    open_shell(page, server, sandbox)
    state = card(page, "Terminal").get_by_role("status")
    expect(state).to_have_text("Connected")
    type_and_see(page, "kept=yes; echo once-$kept", "once-yes")
    server.kill()
    expect(state).to_have_text("Reconnecting…")
    server.start()
    expect(state).to_have_text("Connected")
    type_and_see(page, "echo again-$kept", "again-yes")
    assert screen_text(page).count("once-yes") == 1
    page.reload()
    wait_until(lambda: not running_processes(server, sandbox), "the shell to be killed")


def test_no_failure_or_race_leaves_a_shell_unseen(page, server, sandbox):
    open_shell(page, server, sandbox)
    state = card(page, "Terminal").get_by_role("status")
    expect(state).to_have_text("Connected")
    page.route("**/processes/*", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="End the shell").click()
    expect(state).to_contain_text("does not answer")
    type_and_see(page, "echo still-$?", "still-0")
    page.get_by_role("button", name="End the shell").click()
    expect(state).to_have_text("The shell was ended.")

    def is_kill(response):
        return response.request.method == "DELETE"

    refusal = {"error": {"code": "internal", "message": "no output"}}
    page.route("**/output*", lambda route: route.fulfill(status=500, json=refusal), times=1)
    with page.expect_response(is_kill):
        page.get_by_role("button", name="Open a shell").click()
    expect(state).to_have_text("No output.")

    def sign_out_first(route):
        page.get_by_role("button", name="Sign out").click()
        route.continue_()

    page.route("**/processes", sign_out_first, times=1)
    with page.expect_response(is_kill):
        page.get_by_role("button", name="Open a shell").click()
    wait_until(lambda: not running_processes(server, sandbox), "the shells to be killed")


def test_a_sandboxs_page_cannot_reach_the_key(page, server, sandbox):
    sandbox.write(
        "/srv/index.html", b"<p>theirs</p><script>window.hacked = sessionStorage</script>"
    )
    sandbox.start("python3 -m http.server 8000 --bind 127.0.0.1 --directory /srv")
    sandbox.wait_for("curl -s localhost:8000")
    visit(page, server)
    url = f"{server.url}/v1/sandboxes/{sandbox.id}/ports/8000/http/"
    assert page.goto(url).status == 401

    # As behind a proxy that adds the key: the page loads, in the console's own tab.
    page.set_extra_http_headers({"Dsec-Key": server.api_key})
    page.goto(url)
    expect(page.get_by_text("theirs")).to_be_visible()
    assert page.evaluate("[origin, 'hacked' in window]") == ["null", False]
    with pytest.raises(playwright.Error, match="sandboxed"):
        page.evaluate("sessionStorage.length")
    page.errors.clear()


class TestInACluster:
    @pytest.fixture
    def cluster(self, base_images):
        if not find_etcd():
            pytest.skip("etcd is not installed; run `make tools`")
        with Cluster(base_images) as cluster, cluster.entered():
            cluster.start("ab")
            yield cluster

    @pytest.fixture
    def server(self, cluster):
        return cluster.named("a")

    def test_one_node_shows_another_and_then_its_loss(self, cluster, page, server):
        other = cluster.named("b")
        far = other.create_here(job="spread")
        server.create_here(job="spread")
        far.write("/opt/far", b"")
        visit(page, server)
        expect(card(page, "Nodes")).to_contain_text("2 of 2 nodes ready")
        expect(card(page, "Jobs").get_by_role("cell")).to_contain_text(["spread", "root", "2"])
        with page.expect_response(lambda it: it.request.headers.get("dsec-node") == "b") as asked:
            page.get_by_label("Node", exact=True).select_option("b")
        assert asked.value.json()["node"] == "b"
        card(page, "Nodes").get_by_role("link", name="b").click()
        expect(page.get_by_role("status")).to_have_text("1 of 2 sandboxes")
        rows(page).click()
        expect(rows(page, "Paths")).to_contain_text(["A/opt/far"])

        other.crash()
        expect(page.locator(".heading")).to_contain_text("node lost")
        page.get_by_role("link", name="Overview").click()
        expect(card(page, "Nodes")).to_contain_text("1 of 2 nodes ready")
        expect(card(page, "Nodes")).to_contain_text("lost")
