import pytest
from large_logs import as_large, assert_same

import sparrec


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def told():
    """A log's events as (user, item, event name), in the log's order."""

    def tell(log):
        keys = dict(enumerate(log.catalog.ids.keys))
        events = zip(log.owners, log.items.tolist(), log.kinds, strict=True)
        return [(log.users.keys[user], keys.get(item), log.event_types[kind].name) for user, item, kind in events]

    return tell


@pytest.fixture
def read_export(file):
    """Reads text as a file, whole and in chunks of a row or two, which must give one log."""

    def read(content, name="events.csv", **options):
        path = file(content, name)
        whole = sparrec.read(path, **options)
        with as_large(chunk_rows=1):
            assert_same(sparrec.read(path, **options), whole)
        return whole

    return read
