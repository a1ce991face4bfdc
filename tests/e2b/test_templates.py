"""Templates, built by E2B's own SDK from local images. No step uses the network."""

import hashlib
import io
import random
import tarfile
from urllib.parse import urlsplit

import pytest
from e2b import Template, wait_for_file, wait_for_port
from e2b.exceptions import BuildException, SandboxException, TemplateException
from harness.cluster import STEADY, Cluster
from harness.e2b_calls import E2BSandbox, control, settings_for
from harness.etcd import find_etcd
from harness.oci import bash_layer, layer, write_image
from harness.small_image import make_root
from harness.waiting import wait_until

HASH = hashlib.sha256(b"files").hexdigest()


@pytest.fixture(autouse=True)
def polling_often(monkeypatch):
    monkeypatch.setattr(Template, "_logs_refresh_frequency", 0.02)


def from_base(context=None):
    return Template(file_context_path=context).from_base_image()


def output(box, command, **options):
    return box.commands.run(command, **options).stdout


def write_tree(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


class RawBuild:
    """The same calls over plain HTTP."""

    def __init__(self, client, name):
        self.name = name
        self.id = control(client, "POST", "/v3/templates", {"name": name}).json()["buildID"]
        self.route = f"/templates/{name}/builds/{self.id}"

    def link(self, client):
        answer = control(client, "GET", f"/templates/{self.name}/files/{HASH}").expect(201)
        url = urlsplit(answer.json()["url"])
        return f"{url.path}?{url.query}"

    def start(self, client, *steps, **fields):
        body = {"fromImage": "base", "steps": list(steps)} | fields
        return control(client, "POST", f"/v2{self.route}", body)

    def status(self, client):
        return control(client, "GET", f"{self.route}/status").expect(200).json()

    def ending(self, client):
        wait_until(lambda: self.status(client)["status"] != "building", "the build's end")
        return self.status(client)


def run_step(command):
    return {"type": "RUN", "args": [command]}


def copy_step(source, target):
    return {"type": "COPY", "args": [source, target], "filesHash": HASH}


def test_a_built_template_is_an_image_with_its_user_folder_variables_and_limits(server, create):
    template = (
        from_base()
        .run_cmd("echo $(whoami) $PWD >made-by; echo to-the-log")
        .run_cmd(
            "mkdir /opt/bin; printf 'echo found' >/opt/bin/tool; chmod +x /opt/bin/tool", "root"
        )
        .set_envs({"PATH": "/opt/bin:$PATH", "COLOUR": "green"})
        .set_workdir("/srv/app")
        .set_workdir("deep")
        .run_cmd("echo $(tool) $COLOUR >here")
    )
    logs = []
    Template.build(template, "app", cpu_count=1, memory_mb=300, on_build_logs=logs.append)
    assert "to-the-log" in [entry.message for entry in logs]
    assert (server.image_names(), server.sandboxes()) == ({"base", "app"}, [])

    box = create(template="app")
    assert output(box, "whoami; pwd; tool; cat here ~/made-by; sudo whoami").splitlines() == [
        *("user", "/srv/app/deep", "found", "found green", "user /home/user", "root")
    ]
    info = box.get_info()
    assert (info.template_id, info.cpu_count, info.memory_mb) == ("app", 1, 300)
    assert (
        server.create("app").output("echo $(whoami) $PWD $COLOUR") == "user /srv/app/deep green\n"
    )

    Template.build(Template().from_template("app").set_user("builder"), "child")
    box = create(template="child")
    assert output(box, "echo $(whoami) $PWD $COLOUR") == "builder /srv/app/deep green\n"
    assert box.get_info().memory_mb == 300


def test_a_template_without_sudo_passes_that_on(create):
    revoke = "rm /etc/sudoers.d/*; sed -i /NOPASSWD/d /etc/sudoers"
    Template.build(from_base().run_cmd(revoke, "root"), "locked")
    Template.build(Template().from_template("locked"), "child")
    assert output(create(template="child"), "sudo -n whoami || whoami") == "user\n"


def test_copy_places_files_folders_and_patterns(create, tmp_path):
    odd = "it's a $(name)"
    files = ["one.txt", "two.txt", odd, "src/.hidden", "src/sub/a.py", "root/etc/added"]
    write_tree(tmp_path, {path: f"{path}\n" for path in files})
    (tmp_path / "src/link").symlink_to("/nowhere")
    big = random.Random(1).randbytes(3_000_000)
    (tmp_path / "big").write_bytes(big)
    template = (
        from_base(tmp_path)
        .copy("one.txt", "/out/renamed", user="root", mode=0o600)
        .copy("one.txt", "/out/new/", gzip=False)
        .copy(odd, "/out")
        .copy("./src/", "/out/tree")
        .copy("*.txt", "/out/matched")
        .copy("root", "/")
        .copy("big", "big")
        .copy(".", "/all")
    )
    Template.build(template, "copied")
    box = create(template="copied")
    assert set(output(box, r"find /out ! -type d -printf '%P %u:%g\n'").splitlines()) == {
        "renamed root:root",
        *(f"{path} user:user" for path in (odd, "new/one.txt", "matched/one.txt")),
        *(f"{path} user:user" for path in ("tree/.hidden", "tree/sub/a.py", "tree/link")),
        "matched/two.txt user:user",
    }
    assert output(box, "stat -c '%a %U' /out/renamed /etc") == "600 root\n755 root\n"
    assert output(box, "cat /etc/added /all/src/sub/a.py") == "root/etc/added\nsrc/sub/a.py\n"
    assert output(box, "sha256sum big").split()[0] == hashlib.sha256(big).hexdigest()
    assert "dsec-copy" not in output(box, "ls -a /")


def test_a_dockerfile_builds(create, tmp_path):
    write_tree(tmp_path, {"a.txt": "copied\n"})
    text = "FROM base\nENV WORD=hi\nWORKDIR /app\nCOPY a.txt .\nRUN echo $WORD $(whoami) >>a.txt\n"
    Template.build(Template(file_context_path=tmp_path).from_dockerfile(text), "docked")
    assert output(create(template="docked"), "whoami; cat a.txt") == "user\ncopied\nhi root\n"


def test_values_have_their_variables_expanded_and_nothing_else(server):
    meanings = {
        "${A}": "1 *",
        "$A/": "1 */",
        "${NONE:-x $A}": "x 1 *",
        "${A:+y}": "y",
        "\\$A": "$A",
        "\\n": "\\n",
    } | {text: text for text in ("$$", "$(id)", "`id`", "'", '"', "\n", "${A!}", "$1", "%s", "é")}
    choose = random.Random(9)
    values = {f"V{n}": choose.choices(list(meanings), k=choose.randint(0, 6)) for n in range(40)}
    given = {name: "".join(parts) for name, parts in values.items()}
    Template.build(from_base().set_envs({"A": "1 *"}).set_envs(given), "expanded")
    env = server.get("/v1/images/inspect", name="expanded").json()["env"]
    for name, parts in values.items():
        assert f"{name}={''.join(meanings[part] for part in parts)}" in env, parts


def test_variables_are_bounded_as_they_expand_and_a_replaced_one_counts_once(server):
    long = from_base().set_envs({"A": "a" * 30_000})
    with pytest.raises(BuildException, match='with "V1", the variables are over 64 KiB'):
        Template.build(long.set_envs({f"V{n}": "$A" for n in range(100)}), "long")

    many = {f"V{n}": "" for n in range(3000)} | {"DSEC_E2B_TEMPLATE": "forged"}
    template = from_base().set_envs(many)
    for letter in "abc":
        template = template.set_envs({"LANG": letter * 30_000})
    Template.build(template, "long")
    env = server.get("/v1/images/inspect", name="long").json()["env"]
    assert [entry for entry in env if entry.startswith("LANG=")] == ["LANG=" + "c" * 30_000]
    assert ("V2999=" in env, "DSEC_E2B_TEMPLATE=forged" in env) == (True, False)


def test_each_create_runs_the_start_command_and_waits_until_it_is_ready(server, create):
    start = "echo started >>/tmp/starts; sleep 0.3; exec python3 -m http.server -b 127.0.0.1 8123"
    Template.build(from_base().set_start_cmd(start, wait_for_port(8123)), "served")
    box = create(template="served", timeout=30)
    assert output(box, "curl -so /dev/null 127.0.0.1:8123 && cat /tmp/starts") == "started\n"
    info = box.get_info()
    assert 30 < (info.end_at - info.started_at).total_seconds() < 300


def test_a_start_command_that_fails_fails_the_create_and_leaves_no_sandbox(server, create):
    start = '[ -z "$BREAK" ] || { echo no luck; exit 3; }; touch /tmp/up'
    Template.build(from_base().set_start_cmd(start, wait_for_file("/tmp/up")), "brittle")
    with pytest.raises(SandboxException, match="start command failed: exit status 3\nno luck"):
        create(template="brittle", envs={"BREAK": "1"})
    assert server.sandboxes() == []


@pytest.mark.parametrize(
    ("template", "step", "words"),
    [
        (from_base().run_cmd(":").run_cmd("echo why >&2; exit 7"), "2", "exit status 7\nwhy"),
        (from_base().run_cmd("id", user="nobody-here"), "1", "nobody-here"),
        (Template().from_image("absent"), "base", '"absent" not found'),
        (from_base().set_start_cmd("exit 4", "false"), "finalize", "exit status 4"),
    ],
)
def test_a_failed_build_names_its_step_and_leaves_nothing(server, template, step, words):
    info = Template.build_in_background(template, "doomed")
    reason = wait_until(lambda: Template.get_build_status(info).reason, "the build's end")
    assert (reason.step, words in reason.message) == (step, True), reason
    assert (server.image_names(), server.sandboxes()) == ({"base"}, [])


def test_a_flood_of_output_is_cut_but_its_end_is_quoted():
    logs = []
    with pytest.raises(BuildException, match=r"299999\n300000$"):
        Template.build(from_base().run_cmd("seq 300000; false"), "loud", on_build_logs=logs.append)
    assert 1000 < len(logs) < 10_000
    assert any("log is full" in entry.message for entry in logs)


def test_a_log_is_bounded_also_where_bytes_grow_into_characters(server):
    build = RawBuild(server, "binary")
    build.start(server, run_step(r"head -c 1000000 /dev/zero | tr '\0' '\377'")).expect(202)
    assert 400_000 < len("".join(build.ending(server)["logs"]).encode()) < 550_000


def test_deleting_a_template_ends_its_build(server):
    info = Template.build_in_background(from_base().run_cmd("echo begun; sleep 999"), "slow")
    wait_until(lambda: "begun" in Template.get_build_status(info).logs, "live output")
    assert Template.get_build_status(info).status == "building"
    assert Template.delete("slow")
    assert "deleted" in Template.get_build_status(info).reason.message
    assert (server.image_names(), server.sandboxes()) == ({"base"}, [])


def test_tags_are_images_of_their_own(server, create):
    first = Template.build(from_base().run_cmd("echo 1 >v"), "tool:v1", tags=["stable"])
    second = Template.build(from_base().run_cmd("echo 2 >v"), "tool")
    assert (first.tags, second.tags) == (["v1", "stable"], ["default"])
    assert Template.assign_tags("tool", "stable").build_id == second.build_id
    assert {tag.tag: tag.build_id for tag in Template.get_tags("tool")} == {
        "v1": first.build_id,
        "stable": second.build_id,
        "default": second.build_id,
    }
    assert [output(create(template=f"tool:{tag}"), "cat v") for tag in ("v1", "default")] == [
        *("1\n", "2\n")
    ]
    pages = Template.list(limit=1)
    assert [[entry.template_id for entry in pages.next_items()] for _ in "12"] == [
        *(["tool"], ["base"])
    ]
    assert not pages.has_next
    assert Template.get_info("tool").default_build.build_id == second.build_id
    Template.remove_tags("tool", "v1")
    assert [Template.exists(name) for name in ("tool", "tool:stable", "tool:v1", "too")] == [
        *(True, True, False, False)
    ]
    assert (Template.delete("tool"), Template.delete("tool")) == (True, False)
    assert server.image_names() == {"base"}


def test_a_plain_image_is_a_template_and_is_never_replaced_or_deleted(server, create, tmp_path):
    layers = [bash_layer(), layer({"/work/file": b""})]
    server.import_image(write_image(tmp_path, layers, User="7:7", WorkingDir="/work"), "team/plain")
    assert output(create(template="team/plain"), "echo $UID $PWD") == "7 /work\n"
    with pytest.raises(BuildException, match="would be lost"):
        Template.build(from_base(), "team/plain")
    with pytest.raises(TemplateException, match="dsec image rm"):
        Template.delete("team/plain")
    # It has no programs to add a user with.
    Template.build(Template().from_image("team/plain").set_envs({"A": "b"}), "team/bare")
    assert output(create(template="team/bare"), "echo $UID $PWD $A") == "7 /work b\n"


def test_an_image_that_is_imported_during_a_build_keeps_its_name(server, tmp_path):
    build = RawBuild(server, "contested")
    imported = server.import_image(write_image(tmp_path, [bash_layer()]), "contested")
    build.start(server).expect(202)
    assert "would be lost" in build.ending(server)["reason"]["message"]
    assert server.get("/v1/images/inspect", name="contested").json()["digest"] == imported["digest"]
    assert server.image_names() == {"base", "contested"}


def test_a_build_stops_when_its_key_is_revoked(server):
    key = server.make_key(role="runner")
    holder = server.with_key(key["key"])
    build = RawBuild(holder, "revoked")
    waiting = run_step("echo begun; until [ -e /tmp/go ]; do sleep 0.02; done")
    build.start(holder, waiting, run_step("echo too-far")).expect(202)
    wait_until(lambda: "begun" in build.status(server)["logs"], "the first step")
    server.delete(f"/v1/keys/{key['id']}").expect(204)
    server.put(f"/v1/sandboxes/{server.sandboxes()[0]['id']}/files", b"", path="/tmp/go").expect(
        204
    )
    ending = build.ending(server)
    assert (ending["reason"]["step"], "too-far" in ending["logs"]) == ("2", False)
    assert (server.image_names(), server.sandboxes()) == ({"base"}, [])


def test_an_image_without_the_user_gets_it(server, create, tmp_path):
    root = make_root(tmp_path / "root", "id")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\nother:x:1000:1000::/:/bin/sh")
    server.import_image(root, "small")
    Template.build(Template().from_image("small").run_cmd(": >mine"), "furnished")
    box = create(template="furnished")
    assert output(box, "id -un; id -u; pwd; ls") == "user\n1001\n/home/user\nmine\n"
    assert "NOPASSWD" in box.files.read("/etc/sudoers.d/user", user="root")


def test_settings_of_a_newer_format_are_refused(server, create, tmp_path):
    source = write_image(tmp_path, [bash_layer()], Env=['DSEC_E2B_TEMPLATE={"format":2}'])
    server.import_image(source, "future")
    with pytest.raises(SandboxException, match="upgrade dsec"):
        create(template="future")
    assert "future" in [entry.template_id for entry in Template.list().next_items()]


def test_an_upload_needs_its_own_link_and_is_bounded(server):
    build = RawBuild(server, "uploaded")
    link, anyone = build.link(server), server.with_key(None)
    for wrong in (link[:-1] + "x", link.replace(HASH, "0" * 64), link.split("?")[0]):
        anyone.request("PUT", wrong, b"").expect(403)
    anyone.request("PUT", link, b"", headers={"Content-Length": str(5 << 30)}).expect(413)
    anyone.request("PUT", link, b"\x1f\x8b not gzip").expect(200)
    build.start(server, copy_step("a", "/a")).expect(202)
    anyone.request("PUT", link, b"").expect(403)
    build.start(server).expect(409)
    assert "gzip" in build.ending(server)["reason"]["message"]


@pytest.mark.parametrize(
    ("steps", "fields", "status", "words"),
    [
        ([{"type": "VOLUME"}], {}, 400, "RUN COPY"),
        ([{"type": "RUN"}], {}, 400, "step 1"),
        ([{"type": "ENV", "args": ["A"]}], {}, 400, "names and values"),
        ([copy_step("a", "b")], {}, 400, "not been uploaded"),
        ([run_step(":")] * 513, {}, 400, "512"),
        ([], {"fromTemplate": "base"}, 400, "either"),
        ([], {"fromImageRegistry": {"type": "registry"}}, 501, "dsec image import"),
    ],
)
def test_a_bad_recipe_is_refused_at_once(server, steps, fields, status, words):
    refusal = RawBuild(server, "bad").start(server, *steps, **fields).expect(status)
    assert words in refusal.json()["message"]


@pytest.mark.parametrize("name", ["", "base", "tags", "a b", "a:b:c", "a:-", "project+x+y"])
def test_a_bad_name_is_refused(server, name):
    control(server, "POST", "/v3/templates", {"name": name}).expect(400)


def test_builds_keep_to_projects_roles_and_quotas_and_images_outlive_the_server(
    start_server, create, monkeypatch
):
    server = start_server()
    server.make_project("team", max_memory_mb=512)
    server.make_project("other")
    runner, viewer, other = (
        server.member(*key) for key in (["team"], ["team", "viewer"], ["other"])
    )
    for name, value in settings_for(runner).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BuildException, match="max_memory_mb"):
        Template.build(from_base(), "ours", memory_mb=1024)
    info = Template.build(from_base().set_start_cmd("touch up", "[ -f up ]"), "ours", memory_mb=256)
    status = f"/templates/ours/builds/{info.build_id}/status"
    control(viewer, "GET", status).expect(200)
    control(viewer, "POST", "/v3/templates", {"name": "mine"}).expect(403)
    control(viewer, "POST", "/templates/tags", {"target": "ours", "tags": ["x"]}).expect(403)
    control(viewer, "DELETE", "/templates/ours").expect(403)
    for route in (status, "/templates/aliases/ours"):
        control(other, "GET", route).expect(404)

    answers = [control(other, "POST", "/v3/templates", {"name": "many"}) for _ in range(65)]
    assert [answer.status for answer in answers] == [202] * 64 + [429]
    control(other, "DELETE", "/templates/many").expect(204)
    unfinished = RawBuild(other, "many")

    server.restart()
    runner, other = (server.with_key(client.api_key) for client in (runner, other))
    assert control(runner, "GET", status).json()["status"] == "ready"
    assert "build again" in unfinished.start(other).expect(404).json()["message"]
    assert E2BSandbox(runner, templateID="ours").output("ls") == "up\n"


def test_any_node_of_a_cluster_takes_any_call(base_images):
    if not find_etcd():
        pytest.skip("etcd is not installed; run `make tools`")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("big")
        member.size = 1_000_000
        tar.addfile(member, io.BytesIO(random.Random(2).randbytes(member.size)))
    with Cluster(base_images, STEADY) as cluster, cluster.entered():
        nodes = cluster.start("ab")
        # One name has one home, so one round has its sandbox there, and the other elsewhere.
        for first, second in (nodes, nodes[::-1]):
            build = RawBuild(first, "shared")
            first.with_key(None).request("PUT", build.link(second), archive.getvalue()).expect(200)
            with cluster.placing_on(first):
                steps = copy_step("big", "."), run_step("wc -c <big | tee size")
                build.start(second, *steps, startCmd="cp size up", readyCmd="[ -s up ]").expect(202)
                ending = build.ending(first)
            assert (ending["status"], "1000000" in ending["logs"]) == ("ready", True), ending
        with cluster.placing_on(first):
            box = E2BSandbox(second, templateID="shared", envVars={"A": "hush"})
        route = f"/sandboxes/{box.id}/snapshots"
        taken = control(second, "POST", route, {}).expect(201).json()["snapshotID"]
        with cluster.placing_on(second):
            assert E2BSandbox(first, templateID=taken).output("echo $A $(<up)") == "1000000\n"
