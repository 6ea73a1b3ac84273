import contextlib
import hashlib
import os
import time
from dataclasses import replace

import pytest

from gangline.client.pack import pack
from gangline.errors import ForbiddenError, InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Store, Submission
from gangline.protocol.executor_messages import Fetch
from gangline.spec.model import parse_spec
from support.tars import END, gzipped, header
from support.tuned_site import TunedSite, answer

SIZE = 1000


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "db")) as store:
        yield store


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "uploads"


@pytest.fixture
def uploads(folder, store):
    return Uploads(folder, store, keep_s=60)


def packed(name):
    return gzipped(header(name), END).ljust(SIZE, b"\0")


def add(uploads, data, user="u1", most_bytes=1 << 20):
    incoming = uploads.begin(user, 0, most_bytes)
    try:
        uploads.write(incoming, data)
        return uploads.keep(incoming)
    finally:
        uploads.end(incoming)


def add_job(store, upload_id, ended_at, user="u1"):
    spec = parse_spec({"command": ["\udcff"], "upload_id": upload_id})
    job = replace(new_jobs.new_job(0, spec, user, 0), ended_at=ended_at)
    store.add_jobs([Submission(job, spec)])


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (0, 0))


def has(uploads, upload_id, user="u1"):
    return bool(uploads.piece(user, Fetch(task_id="t", upload_id=upload_id, offset=0)).data)


def test_an_upload_is_kept_while_a_job_may_need_it(uploads, folder, store):
    ids = [add(uploads, packed(name)) for name in ("queued", "long over", "never submitted")]
    add_job(store, ids[0], None)
    add_job(store, ids[1], 1)
    age(folder)
    uploads.expire()
    uploads.renew("u1", ids[0])
    for gone in ids[1:]:
        with pytest.raises(NotFoundError):
            uploads.renew("u1", gone)
    assert uploads.total_bytes() == SIZE


def test_one_bad_entry_does_not_stop_expiry_and_is_logged(uploads, folder, store, caplog):
    ids = [add(uploads, packed(name)) for name in "ab"]
    (folder / "folder.tgz").mkdir()
    age(folder)
    (folder / "link.tgz").symlink_to("nowhere")
    Uploads(folder, store, keep_s=60).expire()
    assert not any(has(uploads, each) for each in ids)
    assert "folder.tgz: Is a directory" in caplog.text


def test_what_is_no_archive_is_refused_and_leaves_nothing(uploads, folder):
    with pytest.raises(InvalidRequestError, match="not a whole gzipped tar"):
        add(uploads, b"PK\x03\x04")
    assert (uploads.total_bytes(), os.listdir(folder)) == (0, [])


def test_a_users_bound_counts_what_is_arriving_and_survives_a_restart(uploads, folder, store):
    for _ in range(2):
        add(uploads, packed("the same"))
    uploads.write(uploads.begin("u1", SIZE, 2 * SIZE), b"half")
    with pytest.raises(ForbiddenError, match=r"u1 has 2 KiB .* uploads_per_user"):
        add(uploads, packed("b"), most_bytes=2 * SIZE)
    add(uploads, packed("b"), "u2", most_bytes=SIZE)
    restarted = Uploads(folder, store, keep_s=60)
    assert [restarted.used_bytes(user) for user in ("u1", "u2")] == [SIZE, SIZE]
    assert len(os.listdir(folder)) == 2


def test_an_upload_leaves_the_store_its_room(uploads, store):
    store.room.reserve_bytes = 1 << 60
    with pytest.raises(UnavailableError, match="disk is full"):
        uploads.begin("u1", SIZE, 1 << 20)


def test_release_frees_only_the_users_own_and_unneeded(uploads, folder, store):
    now = time.time()
    ends = {"unfinished": None, "recent": now - 10, "old": now - 30}
    ids = {name: add(uploads, packed(name)) for name in [*ends, "job on its way"]}
    for name, ended_at in ends.items():
        add_job(store, ids[name], ended_at)
    add_job(store, add(uploads, packed("old"), "u2"), now - 30, "u2")
    assert uploads.release("u1", ended_before=now - 20) == SIZE
    assert [name for name in ids if not has(uploads, ids[name])] == ["old"]
    assert has(uploads, ids["old"], "u2")


def test_the_last_releases_files_are_served_counted_and_released(folder, store):
    upload_id = hashlib.sha256(packed("a")).hexdigest()
    folder.mkdir()
    name = hashlib.sha256(f"u1 {upload_id}".encode()).hexdigest()
    (folder / f"{name}.tgz").write_bytes(packed("a"))
    add_job(store, upload_id, 1)
    uploads = Uploads(folder, store, keep_s=60)
    assert (has(uploads, upload_id), has(uploads, upload_id, "u2")) == (True, False)
    assert uploads.used_bytes("u1") == SIZE
    assert (add(uploads, packed("a")), uploads.used_bytes("u1")) == (upload_id, SIZE)
    age(folder)
    assert (uploads.release("u1", time.time()), os.listdir(folder)) == (SIZE, [])


def test_an_unchanged_folder_is_the_same_upload(tmp_path, monkeypatch):
    (tmp_path / "a").touch()
    first = pack(tmp_path)
    monkeypatch.setattr(time, "time", lambda: 1)
    assert pack(tmp_path) == first


@pytest.mark.production
def test_a_user_past_the_bound_is_told_before_the_body_and_by_the_command(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/data").write_bytes(os.urandom(8 << 20))
    with TunedSite(tmp_path).set_limits(uploads_per_user="1M").serve("--cpu-devices", 1) as site:
        with site.connect(site.head("POST", "/v1/uploads", "Content-Length: 2000000")) as client:
            assert answer(client)[0] == 403
        said = site.start("submit", "--upload", "code", "--", "true").communicate()[1]
        assert "would pass the bound of 1 MiB" in said
