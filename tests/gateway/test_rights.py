"""A key's user is bound as any other user is."""

import pytest

from tests.support.commands import lakefuse
from tests.support.gateway import refusal, write_keys

pytestmark = pytest.mark.slow

RULES = """
[[access]]
paths = "pay/**"
read = ["group:data-eng"]
write = ["group:data-eng"]

[[access]]
paths = "reference/**"
write = ["user:etl"]
"""


def keys(s3, bucket, **arguments):
    found = s3.list_objects_v2(Bucket=bucket, **arguments)
    return [
        one.get("Key") or one["Prefix"] for one in found.get("Contents", []) + found.get("CommonPrefixes", [])
    ]


def test_access_rules_hold_in_every_operation(gateway, s3, bucket, owned):
    owned.commit_files("main", {"pay/a": "secret", "reference/b": "1", "open": "2"})
    owned.configure(RULES)
    guest = gateway.client("guest")
    assert keys(s3, bucket) == ["main/open", "main/pay/a", "main/reference/b"]
    assert keys(guest, bucket) == ["main/open", "main/reference/b"]
    assert keys(guest, bucket, Prefix="main/pay", Delimiter="/") == []
    upload = {"Bucket": bucket, "Key": "main/pay/big"}
    upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
    part = s3.upload_part(**upload, PartNumber=1, Body=b"more")["ETag"]
    assert "Uploads" not in guest.list_multipart_uploads(Bucket=bucket)
    own = {"Bucket": bucket, "Key": "main/loot"}
    own_upload = own | {"UploadId": guest.create_multipart_upload(**own)["UploadId"]}
    refused = [
        refusal(guest.get_object, Bucket=bucket, Key="main/pay/a"),
        refusal(guest.get_object, Bucket=bucket, Key="main/pay/absent"),
        refusal(guest.get_object, Bucket=bucket, Key="main~0/pay/a"),
        refusal(guest.copy_object, **own, CopySource=f"{bucket}/main/pay/a"),
        refusal(guest.upload_part_copy, **own_upload, PartNumber=1, CopySource=f"{bucket}/main/pay/a"),
        refusal(guest.put_object, Bucket=bucket, Key="main/reference/b"),
        refusal(guest.put_object, Bucket=bucket, Key="main/reference/new/"),
        refusal(guest.delete_object, Bucket=bucket, Key="main/reference/b"),
        refusal(guest.create_multipart_upload, Bucket=bucket, Key="main/reference/b"),
        refusal(guest.list_parts, **upload),
        refusal(guest.abort_multipart_upload, **upload),
    ]
    assert [code for code, _ in refused] == ["AccessDenied"] * len(refused)
    behind = f".tx-{upload['UploadId']}/"
    assert refusal(guest.get_object, Bucket=bucket, Key=f"{behind}open")[0] == "InvalidArgument"
    assert keys(guest, bucket, Prefix=behind) == []
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": part}]})
    assert owned.status() == {"pay/big": "added"}
    assert b"pay" not in guest.get_object(Bucket=bucket, Key="main/.lakefuse/status.json")["Body"].read()


def test_protection_and_checks_hold(s3, bucket, owned):
    (owned / "@work").mkdir()
    owned.configure(
        'protected = ["main"]\n[[check]]\nname = "ids"\non = "merge"\npaths = "*.csv"\nunique = ["id"]'
    )
    s3.put_object(Bucket=bucket, Key="work/t.csv", Body=b"id\n1\n1\n")
    code, message = refusal(s3.put_object, Bucket=bucket, Key="main/a", Body=bytes(8 << 20))
    assert code == "AccessDenied" and "protected" in message
    s3.put_object(Bucket=bucket, Key="work/.lakefuse/commit", Body="Load")
    assert "ids" in refusal(s3.put_object, Bucket=bucket, Key="main/.lakefuse/merge", Body="work")[1]
    assert owned.files() == {}


def test_a_private_branch_stays_private(s3, bucket, owned):
    owned.commit_files("mine", {"a": "1"})
    (owned / "@mine").chmod(0o700)
    assert keys(s3, bucket) == []
    assert refusal(s3.get_object, Bucket=bucket, Key="mine/a")[0] == "AccessDenied"
    assert refusal(s3.put_object, Bucket=bucket, Key="mine/b")[0] == "AccessDenied"


def test_no_symlink_leads_out_of_a_ref(s3, bucket, owned, tmp_path):
    owned.commit_files("other", {"b": "other"})
    owned.write("main", {"d/a": "1"})
    (tmp_path / "local").write_text("local")
    links = {"inside": "d/a", "loop": ".", "sideways": "../@other/b", "absolute": str(tmp_path / "local")}
    for name, target in links.items():
        (owned / "@main" / name).symlink_to(target)
    owned.commit("main")
    assert keys(s3, bucket, Prefix="main/") == ["main/d/a", "main/inside"]
    assert s3.get_object(Bucket=bucket, Key="main/inside")["Body"].read() == b"1"
    for name in ("sideways", "absolute"):
        assert refusal(s3.get_object, Bucket=bucket, Key=f"main/{name}")[0] == "NoSuchKey"
        refusal(s3.put_object, Bucket=bucket, Key=f"main/{name}")
    assert (owned.status(), owned.status("other")) == ({}, {})


def test_requests_with_one_token_are_one_job(gateway, s3, bucket, owned):
    owned.commit_files("main", {"in": "1", "unrelated": "2"})
    real_token = "IQoJb3JpZ2lu/" * 20
    job, other = gateway.client(token="nightly-join"), gateway.client(token=real_token)
    other.get_object(Bucket=bucket, Key="main/unrelated")
    job.get_object(Bucket=bucket, Key="main/in")
    gateway.client(token="nightly-join").put_object(Bucket=bucket, Key="main/_temporary/out", Body=b"3")
    job.copy_object(Bucket=bucket, Key="main/out", CopySource=f"{bucket}/main/_temporary/out")
    job.delete_object(Bucket=bucket, Key="main/_temporary/out")
    other.put_object(Bucket=bucket, Key="main/theirs", Body=b"4")
    s3.put_object(Bucket=bucket, Key="main/plain", Body=b"5")
    owned.commit("main")
    made = owned.call("provenance", "@main/out")
    assert [one["path"] for one in made["inputs"]] == ["in"]
    assert [(run["command"], run["user"]) for run in made["runs"]] == [
        (["gateway-job", "nightly-join"], "etl")
    ]
    assert real_token[:13] not in str(owned.call("provenance", "@main/theirs"))
    plain = owned.call("provenance", "@main/plain")
    assert (plain["complete"], plain["runs"]) == (False, [])


@pytest.mark.parametrize(
    ("mode", "change", "said"),
    [
        (0o644, str, "chmod 600"),
        (0o600, lambda text: text.replace("user", "usr"), "usr"),
        (0o600, lambda text: text * 2, "two keys with the id spark"),
        (0o600, lambda text: text.replace('secret = "', "secret = "), "line 3"),
    ],
)
def test_a_bad_file_of_keys_is_refused_without_its_secrets(tmp_path, mode, change, said):
    path = write_keys(tmp_path / "keys.toml")
    path.write_text(change(path.read_text()))
    path.chmod(mode)
    done = lakefuse("gateway", tmp_path / "store", "--keys", path, check=False)
    assert done.returncode == 1 and said in done.stderr and "not-a-secret" not in done.stderr
    assert not (tmp_path / "store").exists()
