"""Buckets with rules of their own. MinIO enforces each rule that it knows, and a proxy the others."""

import base64
import hashlib
import json
import os
import uuid

import pytest

from lakefuse.errors import InvalidValue, StoreError
from lakefuse.storage.remote import BadCredentials, StoreDenied
from tests.support.faults.proxy import FaultyProxy
from tests.support.servers import KMS_KEY, Store

pytestmark = pytest.mark.slow


def round_trip(lakes, store):
    lakes(store=store).repo().commit_files("main", {"a": "1"})
    assert lakes(store=store).repo().files() == {"a": b"1"}
    store.open().delete("probes/none")


@pytest.fixture
def bucket(minio_server, use_store):
    """Makes a bucket for this test alone, and gives its name and a store in it."""

    def make(**settings):
        name = uuid.uuid4().hex
        minio_server.s3_client().create_bucket(Bucket=name, **settings)
        return name, use_store(Store(f"s3://{name}/lake", minio_server.env, minio_server.endpoint))

    return make


def test_object_lock(bucket, minio_server, use_store, lakes):
    def rule(request, body):
        digest = base64.b64encode(hashlib.md5(body).digest()).decode()
        has_checksum = any(name.lower().startswith("x-amz-checksum-") for name in request.headers)
        if request.command == "PUT" and request.headers["Content-MD5"] != digest and not has_checksum:
            needed = "Content-MD5 OR x-amz-checksum- HTTP header is required"
            return 400, "InvalidRequest", f"{needed} for Put Object requests with Object Lock parameters"
        return None

    name, store = bucket(ObjectLockEnabledForBucket=True)
    retention = {
        "ObjectLockEnabled": "Enabled",
        "Rule": {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}},
    }
    minio_server.s3_client().put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=retention)
    with FaultyProxy(store.endpoint, rule=rule) as proxy:
        round_trip(lakes, use_store(store.through(proxy.endpoint)))
        refused = proxy.counts["refused"]
        use_store(store.through(proxy.endpoint).with_env(AWS_REQUEST_CHECKSUM_CALCULATION="when_supported"))
        lakes(store=store).repo().commit_files("main", {"b": "2"})
        assert proxy.counts["refused"] == refused == 1


@pytest.mark.parametrize(
    "settings",
    [{"AWS_SERVER_SIDE_ENCRYPTION": "AES256"}, {"AWS_SSE_KMS_KEY_ID": KMS_KEY}],
    ids=["AES256", "aws:kms"],
)
def test_a_policy_that_requires_encryption(minio_server, minio_store, use_store, lakes, settings, request):
    kind = request.node.callspec.id
    unencrypted = {"StringNotEquals": {"s3:x-amz-server-side-encryption": kind}}
    statements = [
        {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"},
        {"Effect": "Deny", "Action": "s3:PutObject", "Resource": "arn:aws:s3:::*", "Condition": unencrypted},
    ]
    store = use_store(minio_store.with_env(**minio_server.limited_to({"Statement": statements})))
    with pytest.raises(StoreDenied) as refused:
        store.open().put("key", b"")
    assert "AWS_SERVER_SIDE_ENCRYPTION" in refused.value.hint
    round_trip(lakes, use_store(store.with_env(**settings)))
    key = store.url.split("/", 3)[3] + "/lakefuse.json"
    assert (
        minio_server.s3_client().head_object(Bucket=minio_server.bucket, Key=key)["ServerSideEncryption"]
        == kind
    )


def test_a_misspelt_encryption_is_refused(minio_store):
    with pytest.raises(InvalidValue, match="AWS_SERVER_SIDE_ENCRYPTION cannot be 'kms'"):
        minio_store.with_env(AWS_SERVER_SIDE_ENCRYPTION="kms").open()


@pytest.mark.parametrize("setting", [{"AWS_SKIP_SIGNATURE": "true"}, {"AWS_NO_SIGN_REQUEST": "YES"}])
def test_a_public_bucket(bucket, minio_server, use_store, lakes, setting):
    name, store = bucket()
    lakes(store=store).repo().commit_files("main", {"a": "1"})
    public = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    statement = {**public, "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    minio_server.s3_client().put_bucket_policy(Bucket=name, Policy=policy)
    nobody = use_store(store.with_env(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""))
    with pytest.raises(BadCredentials) as refused:
        lakes(store=nobody, read_only=True)
    assert "AWS_SKIP_SIGNATURE" in refused.value.hint
    assert lakes(store=use_store(nobody.with_env(**setting)), read_only=True).repo().files() == {"a": b"1"}


def test_a_public_container(azurite_store, use_store):
    from azure.storage.blob import ContainerClient

    name = uuid.uuid4().hex
    with ContainerClient.from_connection_string(
        os.environ["AZURE_STORAGE_CONNECTION_STRING"], name
    ) as container:
        container.create_container(public_access="container")
        container.upload_blob("key", b"1")
    nobody = use_store(
        Store(f"az://{name}", {"AZURE_STORAGE_ACCOUNT": "tests", "AZURE_SKIP_SIGNATURE": "true"})
    )
    storage = nobody.open(endpoint_url=f"{azurite_store.endpoint}/tests")
    assert ([one.key for one in storage.list()], storage.get("key")) == (["key"], b"1")


def test_requester_pays(minio_store, use_store, lakes):
    def rule(request, body):
        return None if request.headers["x-amz-request-payer"] == "requester" else (403, "AccessDenied", "")

    with FaultyProxy(minio_store.endpoint, rule=rule) as proxy:
        store = minio_store.through(proxy.endpoint)
        with pytest.raises(StoreDenied) as refused:
            store.open().get("key")
        assert "AWS_REQUEST_PAYER" in refused.value.hint
        round_trip(lakes, use_store(store.with_env(AWS_REQUEST_PAYER="requester")))


def test_requester_pays_on_google_cloud(gcs_store, use_store, lakes):
    def rule(request, body):
        unbilled = "Bucket is a requester pays bucket but no user project provided."
        return None if "userProject=ours" in request.path else (400, "required", unbilled)

    with FaultyProxy(gcs_store.endpoint, rule=rule) as proxy:
        store = gcs_store.through(proxy.endpoint)
        with pytest.raises(StoreDenied) as refused:
            store.open().get("key")
        assert "GOOGLE_CLOUD_QUOTA_PROJECT" in refused.value.hint
        round_trip(lakes, use_store(store.with_env(GOOGLE_CLOUD_QUOTA_PROJECT="ours")))


def test_credentials_that_are_renewed_in_their_file(minio_server, minio_store, use_store, lakes, tmp_path):
    expired, file = set(), tmp_path / "credentials"

    def sign_in():
        keys = minio_server.limited_to(
            {"Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}]}
        )
        file.write_text(
            "\n".join(["[default]", *(f"{name.lower()} = {value}" for name, value in keys.items())])
        )
        return keys["AWS_SESSION_TOKEN"]

    def rule(request, body):
        is_expired = request.headers["X-Amz-Security-Token"] in expired
        return (400, "ExpiredToken", "The provided token has expired.") if is_expired else None

    with FaultyProxy(minio_store.endpoint, rule=rule) as proxy:
        settings = {
            "AWS_ACCESS_KEY_ID": "",
            "AWS_SECRET_ACCESS_KEY": "",
            "AWS_SHARED_CREDENTIALS_FILE": str(file),
        }
        store, first = use_store(minio_store.through(proxy.endpoint).with_env(**settings)), sign_in()
        repo = lakes(store=store).repo()
        repo.write("main", {"a": "1"})
        expired.add(first)
        with pytest.raises(BadCredentials, match="ExpiredToken"):
            repo.commit("main")
        sign_in()
        repo.commit("main")
        assert lakes(store=store).repo().files() == {"a": b"1"}


def test_google_cloud_takes_a_new_sign_in_or_none(gcs_store, use_store, monkeypatch):
    from google.oauth2.credentials import Credentials

    signed_in, accepted = ["old"], ["Bearer old", None]
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials(signed_in[0]), None))

    def rule(request, body):
        return (
            None
            if request.headers["Authorization"] in accepted
            else (401, "authError", "Invalid Credentials")
        )

    with FaultyProxy(gcs_store.endpoint, rule=rule) as proxy:
        store = use_store(Store(gcs_store.url, {"NO_GCE_CHECK": "true"}))
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        storage = store.open(endpoint_url=proxy.endpoint)
        storage.put("key", b"1")
        accepted[0] = "Bearer new"
        with pytest.raises(BadCredentials):
            storage.get("key")
        assert (
            store.with_env(GOOGLE_SKIP_SIGNATURE="true").open(endpoint_url=proxy.endpoint).get("key") == b"1"
        )
        signed_in[0] = "new"
        assert storage.get("key") == b"1"


@pytest.mark.parametrize("backend", ["moto", "azurite"])
def test_an_archived_object_is_named_and_the_rest_is_copied(backend, request, lakes):
    source = request.getfixturevalue(f"{backend}_store")
    for name in ("cold", "warm"):
        source.open().put(f"d/{name}", name.encode())
    repo, (bucket, prefix) = lakes().repo(), source.url.split("/", 3)[2:]
    if backend == "moto":
        client = request.getfixturevalue("moto_server").s3_client()
        client.put_object(Bucket=bucket, Key=f"{prefix}/d/cold", Body=b"cold", StorageClass="GLACIER")
    else:
        from azure.storage.blob import BlobClient

        connection = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
        with BlobClient.from_connection_string(connection, bucket, f"{prefix}/d/cold") as blob:
            blob.set_standard_blob_tier("Archive")
    done = repo.call("import", "@main/copy", url=source.url, copy=True)
    assert done["skipped"] == [{"key": "d/cold", "reason": "it is archived, and must be restored first"}]
    assert repo.files() == {"copy/d/warm": b"warm"}
    repo.call("import", "@main/linked", url=source.url)
    with pytest.raises(StoreError, match="d/cold is archived") as refused:
        (repo / "@main/linked/d/cold").read_bytes()
    assert refused.value.code == "archived"


def lifecycle(prefix="", status="Enabled", **actions):
    return {"ID": "ours", "Status": status, "Filter": {"Prefix": prefix}, **actions}


OLD_VERSIONS = {"NoncurrentVersionExpiration": {"NoncurrentDays": 30}}


@pytest.mark.parametrize(
    ("versioned", "rule", "warning"),
    [
        (False, None, None),
        (True, None, "keeps old versions"),
        (True, lifecycle("lake/", **OLD_VERSIONS), None),
        (True, lifecycle("other/", **OLD_VERSIONS), "keeps old versions"),
        (True, lifecycle(status="Disabled", **OLD_VERSIONS), "keeps old versions"),
        (False, lifecycle("lake/repos/", Expiration={"Days": 400}), "'ours' deletes or archives"),
        (False, lifecycle("other/", Expiration={"Days": 400}), None),
    ],
)
def test_gc_warns_of_versions_that_never_expire(bucket, minio_server, lakes, versioned, rule, warning):
    (name, store), client = bucket(), minio_server.s3_client()
    if versioned:
        client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    if rule:
        client.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration={"Rules": [rule]})
    found = lakes(store=store).repo().call("gc", dry_run=True)["warnings"]
    assert [warning in text for text in found] == [True] * bool(warning)
