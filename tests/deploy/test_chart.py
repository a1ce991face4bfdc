"""What the Helm chart renders, against the Kubernetes schemas. No cluster is asked."""

import json
import shutil
import subprocess

import kubernetes_validate
import pytest
import tomllib
import yaml
from harness import run_dsec
from harness.server import REPOSITORY

CHART = REPOSITORY / "deploy/helm/dsec"
KUBERNETES_VERSIONS = ["1.32", "1.37"]
LEAST = {
    "image": {"repository": "registry.example/dsec"},
    "etcd": {"endpoints": ["http://etcd-0.example:2379", "http://etcd-1.example:2379"]},
    "store": {"hostPath": "/mnt/shared/dsec"},
}
CONFIG = {
    "admission": {"max_sandboxes": 2000},
    "cache": {"prefetch": False, "patience_s": 0.5},
    "container": {"id_base": 1073741824},
    "insecure_registries": ["registry.example:5000"],
    "network": {"groups": {"my-tools": {"hosts": ["*.tools.example"]}}},
}
VALUES = {
    "least": {},
    "claim": {"store": {"claim": "dsec-store"}, "config": CONFIG, "stateDir": "/data/dsec"},
    "down": {"down": True},
    "most": {
        "image": {"repository": "dsec", "tag": "7", "pullSecrets": ["pull"]},
        "etcd": {"endpoints": ["https://etcd.example:2379"], "tlsSecret": "etcd-client"},
        "store": {"s3": {"url": "s3://bucket/dsec", "credentialsSecret": "aws"}},
        "clusterSecret": "123",
        "tls": {"secret": "dsec-tls"},
        "port": 8443,
        "listenHost": "[::]",
        "advertiseHost": "[$(HOST_IP)]",
        "config": {"cluster": {"labels": ['rack="a"'], "overflow": True}},
        "service": {"type": "LoadBalancer", "annotations": {"example/internal": "true"}},
        "env": [{"name": "AWS_REGION", "value": "here"}],
        "nodeSelector": {"example/dsec": "true"},
        "tolerations": [{"key": "example/dsec", "operator": "Exists"}],
        "priorityClassName": "system-node-critical",
    },
}


@pytest.fixture
def helm(tmp_path):
    program = shutil.which("helm", path=REPOSITORY / "build/helm/bin") or shutil.which("helm")
    if not program:
        pytest.skip("Helm is not installed; `make test-deploy` installs it with micromamba")

    def run(*arguments, values):
        file = tmp_path / "values.json"
        file.write_text(json.dumps(LEAST | values))
        command = [program, *arguments, CHART, "--values", file]
        # With a home of its own, it finds no cluster.
        return subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    return run


@pytest.fixture
def render(helm):
    def objects_by_kind(name):
        done = helm("template", "test", values=VALUES[name])
        assert done.returncode == 0, done.stderr
        return {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}

    return objects_by_kind


def pod_of(objects):
    return objects["DaemonSet"]["spec"]["template"]["spec"]


def config_of(objects):
    return objects["ConfigMap"]["data"]["dsec.toml"]


@pytest.mark.parametrize("name", VALUES)
def test_the_chart_passes_lint_and_the_schemas(helm, render, name):
    linted = helm("lint", "--strict", values=VALUES[name])
    assert linted.returncode == 0, linted.stdout + linted.stderr
    objects = render(name)
    assert set(objects) == {"ConfigMap", "DaemonSet", "Service"}
    for version in KUBERNETES_VERSIONS:
        for each in objects.values():
            kubernetes_validate.validate(each, version, strict=True)
    assert tomllib.loads(config_of(objects))


@pytest.mark.parametrize("harm", [{"hostPid": True}, {"hostPID": "yes"}])
def test_the_schemas_refuse_a_wrong_field(render, harm):
    objects = render("least")
    pod_of(objects).update(harm)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(objects["DaemonSet"], KUBERNETES_VERSIONS[-1], strict=True)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"image": {}}, "repository"),
        ({"etcd": {}}, "endpoints"),
        ({"etcd": {"endpoints": ["etcd.example:2379"]}}, "endpoints"),
        ({"store": {}}, "exactly one"),
        ({"store": {"hostPath": "/mnt/dsec", "claim": "dsec"}}, "exactly one"),
        ({"stateDirectory": "/data"}, "stateDirectory"),
    ],
)
def test_wrong_values_are_refused_with_the_reason(helm, values, reason):
    done = helm("template", "test", values=values)
    assert done.returncode != 0 and reason in done.stderr, done.stderr


@pytest.mark.parametrize("name", VALUES)
def test_the_pod_shares_what_sandboxes_need_to_outlive_it(render, name):
    pod = pod_of(render(name))
    (container,) = pod["containers"]
    assert pod["hostPID"] and pod["hostNetwork"] and container["securityContext"]["privileged"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert mounts.keys() == volumes.keys()
    for shared in ("state", "cgroups", "devices"):
        assert mounts[shared] == volumes[shared]["hostPath"]["path"]


def test_tls_reaches_the_config_the_probes_and_the_advertised_url(render):
    objects = render("most")
    (container,) = pod_of(objects)["containers"]
    config = tomllib.loads(config_of(objects))
    folders = {mount["mountPath"] for mount in container["volumeMounts"]}
    for file in (*config["tls"].values(), config["cluster"]["etcd_key_file"]):
        assert file.rpartition("/")[0] in folders
    assert config["cluster"]["labels"] == ['rack="a"']
    assert "--advertise=https://[$(HOST_IP)]:8443" in container["args"]
    assert container["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"


def test_the_server_accepts_the_rendered_config(root, render, tmp_path):
    text = config_of(render("claim"))
    merged = CONFIG["container"] | {"cgroup_parent": "/"}
    assert tomllib.loads(text) == CONFIG | {"container": merged, "state_dir": "/data/dsec"}
    file = tmp_path / "dsec.toml"
    file.write_text(text)
    done = run_dsec("down", "--config", file, "--state-dir", tmp_path)
    assert done.returncode == 0, done.stderr
