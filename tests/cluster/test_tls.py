"""Temporal's own TLS settings are honoured. The development server has no TLS, so a proxy stands in front of it."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from select import select

import pytest

from support.project import require

pytestmark = pytest.mark.xdist_group("cluster")


@contextmanager
def tls_proxy(port, certificate, key, heard):
    """It lets in only those who show the same certificate, and adds all that passes to `heard`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED

    def relay(client):
        with suppress(OSError), client, context.wrap_socket(client, server_side=True) as outer:  # noqa: SIM117
            with socket.create_connection(("127.0.0.1", port)) as inner:
                while data := (source := select([outer, inner], [], [])[0][0]).recv(2**16):
                    heard.extend(data)
                    (inner if source is outer else outer).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_workers_and_commands_connect_with_mutual_tls_and_an_api_key(cluster, temporal):
    certificate, key = str(cluster.root / "cert.pem"), str(cluster.root / "key.pem")
    cluster.run(
        require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=temporal.test",
        "-addext", "subjectAltName=DNS:temporal.test", "-addext", "basicConstraints=critical,CA:FALSE",
        "-keyout", key, "-out", certificate,
    )  # fmt: skip
    flow = cluster.steps(cluster.note("work"))
    with tls_proxy(temporal.port, certificate, key, heard := bytearray()) as address:
        trusting = {
            "FLOW_TEMPORAL_ADDRESS": address,
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": certificate,
            "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
        }
        known = trusting | {"TEMPORAL_TLS_CLIENT_CERT_PATH": certificate, "TEMPORAL_TLS_CLIENT_KEY_PATH": key}
        assert "cannot use Temporal" in cluster.flow("start", flow, env=trusting, code=2).stderr
        cluster.workers("a", env=known | {"TEMPORAL_API_KEY": "X" * 32})
        cluster.flow("run", flow, env=known | {"TEMPORAL_API_KEY": "Z" * 32})
    assert cluster.out() == ["work a"]
    assert b"\xfc" * 32 in heard and b"\xfd" * 32 in heard  # X and Z, as HTTP/2 compresses them in a header.
