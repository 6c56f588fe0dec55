"""A grid is backed up to MinIO and to Azurite, destroyed, and restored."""

# ruff: noqa: F811 - the fixture is imported

import base64
import os

import pytest

from support.backups import PHRASE, round_trip
from support.building import needs
from support.cluster import one_line
from support.loopback import listening, loopback, server  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]

PORT = 9000  # the namespace is ours alone


@pytest.fixture
def minio(loopback, tmp_path, monkeypatch):
    needs("minio")
    boto3 = pytest.importorskip("boto3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{PORT}")
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    env = os.environ | {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "HOME": str(tmp_path),
    }
    argv = "minio", "server", "--address", f"127.0.0.1:{PORT}", tmp_path / "minio"
    with server(argv, tmp_path / "minio.log", lambda: listening(PORT), env):
        boto3.Session().client("s3").create_bucket(Bucket="backups")
        yield


@pytest.fixture
def azurite(loopback, tmp_path, monkeypatch):
    needs("azurite-blob")
    blobs = pytest.importorskip("azure.storage.blob")
    key = base64.b64encode(b"dummy-secret-key").decode()
    login = f"AccountName=dummy;AccountKey={key};BlobEndpoint=http://127.0.0.1:{PORT}/dummy"
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", login)
    monkeypatch.setenv("BITDEW_BACKUP_PASSPHRASE", PHRASE)
    argv = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", PORT, "--inMemoryPersistence"]
    argv += ["--disableTelemetry", "--skipApiVersionCheck"]
    env = os.environ | {"AZURITE_ACCOUNTS": f"dummy:{key}"}
    with server(argv, tmp_path / "azurite.log", lambda: listening(PORT), env):
        blobs.BlobServiceClient.from_connection_string(login).create_container("backups")
        yield


def complaint(cluster, *arguments):
    return one_line(cluster.bitdew(*arguments, check=False))


def test_minio(minio, cluster, monkeypatch):
    round_trip(cluster, "s3://backups/my grid")
    assert "holds no backup" in complaint(cluster, "backups", "s3://backups/my")
    assert "bucket does not exist" in complaint(cluster, "backup", "s3://nowhere")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy-key")
    assert "cannot list s3://backups/my grid" in complaint(
        cluster, "backup", "s3://backups/my grid"
    )


def test_azurite(azurite, cluster, monkeypatch):
    round_trip(cluster, "az://backups")
    assert "container does not exist" in complaint(cluster, "backup", "az://nowhere/grid")
    login = os.environ["AZURE_STORAGE_CONNECTION_STRING"].replace("AccountKey=Z", "AccountKey=Y")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", login)
    assert "cannot list az://backups" in complaint(cluster, "backups", "az://backups")
