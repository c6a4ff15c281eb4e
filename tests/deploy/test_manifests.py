"""The compose file and the Kubernetes manifests, as far as they go with no container engine."""

import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import pytest
import trustme
import yaml

from tests.programs import background, output_of, program
from tests.support import ROOT, free_ports, topicserve, wait_until

DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_every_variable_that_they_set_is_one_that_is_read():
    wide = os.environ | {"COLUMNS": "400"}
    helps = (topicserve(name, "--help", env=wide).stdout for name in ("serve", "worker", "health"))
    files = [ROOT / "Dockerfile", ROOT / "docs/deployment.md", *DEPLOY.rglob("*.yaml")]
    variables = re.compile(r"TOPICSERVE_[A-Z_]+").findall
    used = {name for path in files for name in variables(path.read_text())}
    assert "TOPICSERVE_STORE" in used
    assert used <= set(variables("".join(helps)))


def test_compose_resolves_and_has_no_default_secret():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    given = {"TOPICSERVE_ADMIN_TOKENS": "dummy", "GRAFANA_PASSWORD": "dummy"}
    for name in given:
        result = subprocess.run(command, env=given | {name: ""}, capture_output=True, text=True)
        assert (result.returncode != 0, name in result.stderr) == (True, True)

    for service in json.loads(output_of(*command, env=given))["services"].values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(v["source"]).is_dir() for v in service["volumes"] if v["type"] == "bind")
        if build := service.get("build"):
            assert build["context"] == str(ROOT)
            assert f" AS {build['target']}\n" in DOCKERFILE


def test_selectors_find_their_own_pods_and_no_service_sets_a_variable():
    built = output_of(program("kubectl"), "kustomize", DEPLOY / "kubernetes")
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(built)}
    pods = {
        "server": objects["Deployment", "topicserve"]["spec"]["template"],
        "worker": objects["StatefulSet", "topicserve-worker"]["spec"]["template"],
    }

    def selected(kind, name):
        selector = objects[kind, name]["spec"]["selector"]
        wanted = selector.get("matchLabels", selector).items()
        return [role for role, pod in pods.items() if wanted <= pod["metadata"]["labels"].items()]

    for kind in ("Deployment", "Service", "PodDisruptionBudget"):
        assert selected(kind, "topicserve") == ["server"]
    assert selected("Service", "topicserve-headless") == ["server"]
    assert selected("StatefulSet", "topicserve-worker") == ["worker"]
    assert not any(pod["spec"]["enableServiceLinks"] for pod in pods.values())
    probe = pods["worker"]["spec"]["containers"][0]["livenessProbe"]
    assert json.dumps(probe["exec"]["command"]) in DOCKERFILE


@pytest.fixture
def kubectl(tmp_path):
    """The command that reaches an API server of this test's own. Nothing there runs pods."""
    client, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    token = secrets.token_hex(16)
    (tmp_path / "tokens").write_text(f"{token},tests,1,system:masters\n")
    (tmp_path / "kubeconfig").touch()
    trustme.CA().private_key_pem.write_to_path(tmp_path / "key")
    etcd = [
        program("etcd"),
        *(f"--{kind}-client-urls=http://{client}" for kind in ("listen", "advertise")),
        *(f"--{kind}-peer-urls=http://{peer}" for kind in ("listen", "initial-advertise")),
        f"--initial-cluster=default=http://{peer}",
    ]
    server = [
        program("kube-apiserver"),
        f"--etcd-servers=http://{client}",
        f"--secure-port={api.partition(':')[2]}",
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--cert-dir=.", "--token-auth-file=tokens"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        "--service-account-issuer=tests",
    ]
    command = [
        *(program("kubectl"), f"--server=https://{api}", f"--token={token}"),
        *(f"--kubeconfig={tmp_path}/kubeconfig", f"--cache-dir={tmp_path}/cache"),
        f"--certificate-authority={tmp_path}/apiserver.crt",
    ]

    def ready():
        assert process.poll() is None
        return not subprocess.run(
            [*command, "get", "--raw=/readyz"], capture_output=True
        ).returncode

    with background(*etcd, cwd=tmp_path), background(*server, cwd=tmp_path) as process:
        wait_until(ready, 200, pause=1)
        yield command


@pytest.mark.slow
def test_kubernetes_accepts_them_under_its_restricted_policy(kubectl):
    output_of(*kubectl, "create", "namespace", "topics")
    output_of(*kubectl, "label", "namespace/topics", "pod-security.kubernetes.io/warn=restricted")
    apply = [*kubectl, "apply", "--namespace=topics", "--validate=strict", "--warnings-as-errors"]
    applied = output_of(*apply, "--kustomize", DEPLOY / "kubernetes")
    kinds = {"deployment", "statefulset", "horizontalpodautoscaler", "poddisruptionbudget"}
    assert kinds <= set(re.findall(r"^(\w+).* created$", applied, re.MULTILINE))
