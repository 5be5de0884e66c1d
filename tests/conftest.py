import os
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from hypothesis import HealthCheck, settings

from qtf_stream.cluster.connecting import local_cluster
from qtf_stream.engine.warmup import warm_up
from tests.broker import HOST, Broker, free_port, missing_tools
from tests.support import ROOT, unavailable
from tests.support.processes import KAFKA_FLAGS, RUNNING
from tests.support.servers import Mosquitto, Postgres, Website

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if pd.__version__.startswith("2."):  # so that the tests' own tables have the type of text of ours
    pd.options.future.infer_string = True


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Fill the kernel cache once, so that no child process has to."""
    warm_up()


@pytest.fixture(autouse=True)
def no_process_outlives_its_test():
    yield
    while RUNNING:
        RUNNING.pop().clean_up()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := missing_tools():
        unavailable(f"a Kafka broker needs Java and Maven; not found: {', '.join(missing)}")
    folder, authority = tmp_path_factory.mktemp("broker"), trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    key = authority.issue_cert(HOST, key_type=trustme.KeyType.RSA)
    pkcs8 = load_pem_private_key(key.private_key_pem.bytes(), None).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    (folder / "broker.pem").write_bytes(pkcs8 + key.cert_chain_pems[0].bytes())
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_qtf="test-only";'
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
    }
    listeners = {"SSL": free_port(), "SASL_PLAINTEXT": free_port()}
    broker = Broker(folder, listeners=listeners, settings=settings)
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture(params=["kafka-python", "confluent"])
def kafka_client(request):
    KAFKA_FLAGS[:] = "--kafka-client", request.param
    yield request.param
    KAFKA_FLAGS.clear()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With confluent-kafka, tests that are not about carrying messages wait for the long run."""
    for item in items:
        client = getattr(item, "callspec", None) and item.callspec.params.get("kafka_client")
        if client == "confluent" and not item.get_closest_marker("transport"):
            item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def mosquitto(tmp_path_factory):
    with closing(Mosquitto(tmp_path_factory.mktemp("mosquitto"))) as server:
        yield server


@pytest.fixture
def website():
    with closing(Website()) as server:
        yield server


@pytest.fixture(scope="module")
def two_shards():
    """The flags for a cluster that a module's tests share, as starting one takes many seconds."""
    with local_cluster(2) as address:
        yield ["--cluster", address]


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("QTF_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"the real data sets are not in {folder}; set QTF_DATA to their folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def real(data):
    return lambda name: pd.read_parquet(data / name / "claims.parquet")
