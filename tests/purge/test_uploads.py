"""Purges beside the gateway's multipart uploads, whose parts are no files."""

import itertools

import pytest

from lakefuse.gc import collection
from lakefuse.objects.chunks import cut
from lakefuse.sharing.batches import SMALL
from tests.support.erasing import holding, paths, purge_after_each_crash
from tests.support.gateway import Gateway, refusal

pytestmark = pytest.mark.slow

PART = 5 << 20


class Upload:
    def __init__(self, s3, repo, path, *parts):
        self._s3, key = s3, {"Bucket": repo, "Key": f"main/{path}"}
        self.names = {**key, "UploadId": s3.create_multipart_upload(**key)["UploadId"]}
        self._parts = [
            {"PartNumber": number, "ETag": s3.upload_part(**self.names, PartNumber=number, Body=body)["ETag"]}
            for number, body in enumerate(parts, 1)
        ]

    def complete(self):
        self._s3.complete_multipart_upload(**self.names, MultipartUpload={"Parts": self._parts})

    def abort(self):
        self._s3.abort_multipart_upload(**self.names)


@pytest.fixture
def s3(lake, lake_repo, tmp_path):
    lake.repo("sales")
    with Gateway(tmp_path / "gateway", lake.store) as gateway:
        yield gateway.client()


def purge(repo, path):
    return repo.call("purge", f"@main/{path}", reason="Request 7")


def test_an_unfinished_upload_to_the_path_ends_and_harms_no_file_that_equals_a_part(
    lakes, lake, lake_repo, s3, noise
):
    secret, footer = noise(PART), noise()
    lake_repo.commit_files("main", {"people/ann": noise(), "footer": footer})
    upload = Upload(s3, "hr", "people/new", secret, footer)

    done = purge(lake_repo, "people")

    assert paths(done["purged"]) == ["hr/people/ann", "hr/people/new"] and not done["copies"]
    assert paths(done["remaining"]) == ["hr/footer"] and not holding(secret, lake.store)
    assert refusal(upload.complete)[0] == "NoSuchUpload"
    assert lakes().repo().files() == {"footer": footer}


def test_it_warns_of_an_aborted_upload_that_it_cannot_recognise(lake, lake_repo, s3, noise, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    lake_repo.commit_files("main", {"ann": (old := noise(300_000)), "bob": noise()})
    Upload(s3, "hr", "ann", old).abort()
    assert not lake_repo.call("purge", "@main/ann", reason="Request 7", dry_run=True)["warnings"]
    Upload(s3, "hr", "ann", new := noise(300_000)).abort()
    [warning] = purge(lake_repo, "ann")["warnings"]
    assert "aborted" in warning and "gc" in warning and holding(new, lake.store)
    lake_repo.call("gc", grace="0")
    assert not holding(new, lake.store) and not purge(lake_repo, "bob")["warnings"]


def test_a_second_run_finishes_the_purge_of_an_unfinished_upload(lakes, lake, s3, noise, tmp_path):
    parts = noise(300_000), noise()
    Upload(s3, "hr", "ann", *parts)
    last = purge_after_each_crash(lakes, lake.store, tmp_path, lambda repo: purge(repo, "ann"), *parts)
    assert last > 4


def test_another_file_s_upload_is_named_and_goes_on_unless_it_is_aborted(lakes, lake, lake_repo, s3, noise):
    common, ending = noise(1_000_000), noise(300_000)
    lake_repo.commit_files("main", {"ann": common + noise()})
    kept, aborted = (Upload(s3, repo, "longer", common + ending) for repo in ("hr", "sales"))

    remaining = purge(lake_repo, "ann")["remaining"]
    assert paths(remaining) == ["hr/longer", "sales/longer"]
    assert all("multipart upload" in one["reason"] for one in remaining)

    kept.complete()
    aborted.abort()
    assert paths(purge(lake_repo, "ann")["remaining"]) == ["hr/longer"]
    assert not holding(common[:48], lake.store / lake.opened.repo("sales").prefix)
    assert lakes().repo().files() == {"longer": common + ending}


@pytest.mark.parametrize("has_collected", [False, True], ids=["at once", "after gc removed the parts"])
def test_no_piece_stays_of_an_upload_whose_chunks_were_stored_already(
    lake, lake_repo, s3, noise, monkeypatch, has_collected
):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    # A write stores its first chunks again if they are small, so each part starts in a large one.
    data = noise(2 * PART)
    spans = itertools.pairwise(itertools.accumulate(map(len, cut(data, is_last=True))))
    first, *large = (start for start, end in spans if end - start > SMALL + 9000)
    secret, middle = data[first:], next(start - first + 9000 for start in large if start - first > PART)
    lake_repo.commit_files("main", {"ann": secret})
    assert s3.get_object(Bucket="hr", Key="main/ann")["Body"].read() == secret  # Now it knows the chunks.
    Upload(s3, "hr", "copy", secret[:middle], secret[middle:]).complete()
    if has_collected:
        lake_repo.call("gc")
    else:
        Upload(s3, "hr", "again", secret[: middle - 7], secret[middle - 7 :]).abort()

    assert purge(lake_repo, "ann")["remaining"] == []
    assert not holding(secret[: middle - 7], lake.store) and not holding(secret[middle:], lake.store)
