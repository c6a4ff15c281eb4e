"""The health checks of the server's and the worker's containers."""

import os

import pytest
import trustme

from tests.programs import background
from tests.support import COMMAND, Server, topicserve, wait_until


def health(server, **variables):
    variables |= {"TOPICSERVE_HOST": "0.0.0.0", "TOPICSERVE_PORT": server.address.split(":")[1]}
    result = topicserve("health", env=os.environ | variables)
    return result.returncode, (result.stdout + result.stderr).strip()


def test_it_follows_a_server_to_its_end(store):
    with Server(store.objects.root, "--stop-delay", "200", "--read-tokens", "dummy") as server:
        assert health(server) == (0, f"{server.address} is serving.")
        server.process.terminate()
        wait_until(lambda: health(server) == (1, f"Error: {server.address} is not serving."))
        server.process.kill()
    status, message = health(server)
    assert (status, message.startswith(f"Error: {server.address} did not answer")) == (1, True)


def write(certificate, path):
    certificate.private_key_and_cert_chain_pem.write_to_path(path)
    return str(path)


@pytest.mark.parametrize("mutual", [False, True])
def test_it_needs_only_the_servers_variables_under_tls(store, tmp_path, mutual):
    servers, clients = trustme.CA(), trustme.CA()
    issuer = servers.create_child_ca() if mutual else servers
    own = write(issuer.issue_cert("*.topics.example" if mutual else "192.0.2.1"), tmp_path / "own")
    variables = {"TOPICSERVE_TLS_CERT": own, "TOPICSERVE_TLS_KEY": own}
    if mutual:
        clients.cert_pem.write_to_path(tmp_path / "clients")
        variables["TOPICSERVE_TLS_CLIENT_CA"] = str(tmp_path / "clients")
    with Server(store.objects.root, env=variables) as server:
        write(servers.issue_cert("renewed.example"), tmp_path / "own")
        if mutual:
            assert health(server, **variables)[0] == 1
            probe = write(clients.issue_cert("probe"), tmp_path / "probe")
            variables |= {"TOPICSERVE_HEALTH_CERT": probe, "TOPICSERVE_HEALTH_KEY": probe}
        assert health(server, **variables) == (0, f"{server.address} is serving.")


@pytest.mark.slow
def test_a_worker_keeps_touching_its_file(tmp_path):
    alive = tmp_path / "alive"
    flags = ("--store", tmp_path, "--health-file", alive, "--worker-priority", "normal")
    with background(COMMAND, "worker", *flags):
        wait_until(alive.exists, 200)
        alive.unlink()
        wait_until(alive.exists)
