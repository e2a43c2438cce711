import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from jcaffe.runtime.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "cache" / "programs", limit=100_000)
    assert store.is_private()
    return store


def test_the_folder_and_its_entries_are_closed_to_others(store):
    store.put(b"key", b"value")

    assert [path.stat().st_mode & 0o777 for path in (store.folder, *store.folder.iterdir())] == [0o700, 0o600]
    assert (store.get(b"key"), store.get(b"other")) == (b"value", None)


def test_what_others_could_have_written_is_not_trusted(store, monkeypatch):
    store.put(b"open", b"value")
    store.put(b"closed", b"value")
    (store.folder / b"open".hex()).chmod(0o666)

    assert (store.get(b"open"), store.get(b"closed")) == (None, b"value")

    monkeypatch.setattr(os, "getuid", lambda: store.folder.stat().st_uid + 1)
    assert (store.is_private(), store.get(b"closed")) == (False, None)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_absent_until_it_is_written_again(store, damage):
    store.put(b"key", b"value")
    (path,) = store.folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))

    assert store.get(b"key") is None
    store.put(b"key", b"value")
    assert store.get(b"key") == b"value"


def test_an_entry_under_another_name_is_absent(store):
    store.put(b"a", b"value")
    (store.folder / b"a".hex()).rename(store.folder / b"b".hex())

    assert store.get(b"b") is None


def test_the_entries_used_longest_ago_give_way(store):
    for second, key in enumerate([b"a", b"b", b"c"]):
        store.put(key, bytes(25_000))
        os.utime(store.folder / key.hex(), (second, second))
    store.get(b"a")

    store.put(b"d", bytes(25_000))
    store.put(b"too large", bytes(200_000))

    assert sorted(bytes.fromhex(path.name) for path in store.folder.iterdir()) == [b"a", b"c", b"d"]


def test_writers_at_one_time_leave_one_whole_value(store):
    values = [bytes([index]) * 5000 for index in range(8)]

    def write_and_read(value):
        Store(store.folder).put(b"key", value)
        return store.get(b"key")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, values * 10)) <= set(values)
    assert len(list(store.folder.iterdir())) == 1


def test_a_folder_that_has_gone_is_no_error(store):
    store.folder.rmdir()

    store.put(b"key", b"value")

    assert store.get(b"key") is None
