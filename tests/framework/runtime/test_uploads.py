import contextlib
import os
from dataclasses import replace

import pytest

from gangline.client.pack import pack
from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Store, Submission
from gangline.spec.model import parse_spec


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "db")) as store:
        yield store


def test_an_upload_is_kept_while_a_job_may_need_it(tmp_path, store):
    uploads = Uploads(tmp_path / "uploads", store, keep_s=60)
    (tmp_path / "code").mkdir()
    ids = []
    for name in ("queued", "long over", "never submitted"):
        (tmp_path / "code" / name).touch()
        ids.append(uploads.add("u1", pack(tmp_path / "code")))
    for upload_id, ended_at in zip(ids, (None, 1), strict=False):
        spec = parse_spec({"command": ["\udcff"], "upload_id": upload_id})
        store.add_jobs(
            [Submission(replace(new_jobs.new_job(0, spec, "u1", 0), ended_at=ended_at), spec)]
        )
    for path in (tmp_path / "uploads").iterdir():
        os.utime(path, (0, 0))
    uploads.expire()
    uploads.renew("u1", ids[0])
    for gone in ids[1:]:
        with pytest.raises(NotFoundError):
            uploads.renew("u1", gone)


def test_what_is_no_archive_is_refused(tmp_path, store):
    with pytest.raises(InvalidRequestError, match="not a whole gzipped tar"):
        Uploads(tmp_path / "uploads", store, keep_s=60).add("u1", b"PK\x03\x04")
