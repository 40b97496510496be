"""Stock python-qpid-proton against a broker prepared by `jmadmin secure`."""

import subprocess
from collections.abc import Callable, Iterator

import pytest
from proton import ConnectionException, Message, SSLDomain
from proton.utils import BlockingConnection

from conftest import ANY_PORT, Domain

Connect = Callable[..., BlockingConnection]


@pytest.fixture(scope="module")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Domain]:
    domain = Domain(tmp_path_factory.mktemp("secured"))
    secure = [domain.programs / "jmadmin", "secure", "localhost", "--dir", domain.folder]
    subprocess.run(secure, check=True)
    domain.folder /= "localhost"
    domain.environment["TMPDIR"] = str(domain.folder)
    flags = ["-config", "broker.properties", "--listen", ANY_PORT, "--http", ANY_PORT]
    try:
        domain.urls["A"] = domain.serve("A", "jmserv", "--ephemeral", *flags)["amqp"]
        yield domain
    finally:
        domain.kill("A")


@pytest.fixture
def log_in(secured: Domain, connect: Connect) -> Connect:
    tls = SSLDomain(SSLDomain.MODE_CLIENT)
    tls.set_trusted_ca_db(str(secured.folder / "ca.pem"))
    tls.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    password = (secured.folder / "admin.password").read_text().strip()
    right = {"ssl_domain": tls, "user": "admin", "password": password, "sni": "localhost"}
    return lambda **changed: connect(secured.urls["A"], **(right | changed))


def test_messages_flow_over_tls(log_in: Connect) -> None:
    connection = log_in()
    connection.create_sender("orders").send(Message(body="private"))
    assert connection.create_receiver("orders").receive().body == "private"


def test_wrong_password_is_refused(log_in: Connect) -> None:
    with pytest.raises(ConnectionException, match="Authentication failed"):
        log_in(password="wrong")


def test_wrong_host_name_is_refused(log_in: Connect) -> None:
    with pytest.raises(ConnectionException, match="certificate verify failed"):
        log_in(sni="another-name")
