import subprocess
import sys
from pathlib import Path

import pytest

from lakefuse.errors import InvalidValue, MissingExtra
from lakefuse.storage import canonical_url, open_storage


def test_spellings_of_one_place_agree(tmp_path, monkeypatch):
    place = tmp_path.resolve() / "my lake"
    (tmp_path / "link").symlink_to(place)
    monkeypatch.chdir(tmp_path)
    assert {canonical_url(url) for url in ("my lake/", "link", place, place.as_uri())} == {str(place)}
    assert canonical_url("S3://bucket/a/b/") == "s3://bucket/a/b"
    assert canonical_url("gs://bucket/") == "gs://bucket"


@pytest.mark.parametrize(
    "url",
    ["", "s3://", "s3:///a", "s3://b c/d", "s3://b/../c", "ftp://b/c", "file://b/c", "s3://k:secret@b/c"],
)
def test_a_bad_address_is_refused_with_a_hint(url):
    with pytest.raises(InvalidValue) as caught:
        canonical_url(url)
    assert caught.value.hint
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("endpoint", ["", "127.0.0.1:9000", "http://127.0.0.1:port", "http://k:s@127.0.0.1"])
def test_a_bad_endpoint_is_refused(endpoint):
    with pytest.raises(InvalidValue, match="endpoint"):
        open_storage("s3://bucket", endpoint_url=endpoint)


@pytest.mark.parametrize(("url", "extra"), [("az://bucket", "azure"), ("gs://bucket", "gcs")])
def test_a_missing_extra_names_the_install_command(url, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, f"lakefuse.storage.{extra}", None)
    with pytest.raises(MissingExtra, match=rf"pip install '\.\[{extra}\]'"):
        open_storage(url)


def test_a_local_store_loads_no_cloud_library(tmp_path):
    script = "import sys, lakefuse.storage as s; s.open_storage(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert {"botocore", "azure.core", "google.auth", "urllib3"}.isdisjoint(loaded)


@pytest.mark.parametrize("url", ["s3:/b/c", "S3:b/c", "gs//b/c", "az:/b", "file:/b", Path("s3://b/c")])
def test_a_mistyped_scheme_does_not_name_a_directory(url):
    with pytest.raises(InvalidValue, match="://"):
        canonical_url(url)
    assert canonical_url(f"./{url}").startswith("/")
    assert canonical_url("s3/lake").endswith("/s3/lake")
