"""Updates from a store's cursor."""

import numpy as np
import pytest
from sqlalchemy import create_engine, delete

import sparrec
from sparrec import Notice
from sparrec.data.splits import by_time
from sparrec.io import from_store
from sparrec.io.later import read_later
from sparrec.models.lird import agent
from sparrec.store import Event, ServedList, Store, now, schema
from sparrec.store.connection import parse_url

T, MINUTE = 1_700_000_000_000_000, 60_000_000


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'events.db'}"


def click(url, users, start=0):
    """Each user clicks three items."""
    with Store(url) as store:
        store.add_events(
            Event(str(user), str((user + step) % 9), "click", T + (start + step) * MINUTE)
            for user in users
            for step in range(3)
        )


def trained(url):
    click(url, range(20))
    return sparrec.Popular().fit(sparrec.read(url), progress=False)


def expire(url, up_to):
    engine = create_engine(parse_url(url))
    with engine.begin() as connection:
        connection.execute(delete(schema.events).where(schema.events.c.id <= up_to))
    engine.dispose()


def history(model, user):
    return int(model.log.lengths[row]) if (row := model.log.users.find([str(user)])[0]) >= 0 else 0


def test_only_rows_after_the_cursor_are_read_however_old_their_times(store_url, tmp_path):
    trained(store_url).save(tmp_path / "model")
    model = sparrec.load(tmp_path / "model")
    click(store_url, [0, 50], start=-1000)
    assert len(read_later(store_url, model.log)) == 6
    updated = model.update(store_url)
    assert (len(updated.log), updated.log.times[0]) == (66, T - 1000 * MINUTE)
    assert len(read_later(store_url, updated.log)) == 0
    with pytest.warns(Notice, match="has no new events"):
        assert len(updated.update(store_url).updates) == 1


def test_the_cursor_outlasts_an_update_from_a_file_and_is_not_in_a_part_of_the_log(url):
    model = trained(url).update([{"user_id": 77, "item_id": 1, "timestamp": T}])
    assert len(read_later(url, model.log)) == 0
    part = sparrec.Popular().fit(by_time(sparrec.read(url), 0.3).train, progress=False)
    assert (len(part.log), len(part.update(url).log)) == (40, 60)


def test_a_store_that_only_repeats_the_model_gives_it_a_cursor(url, tmp_path):
    trained(url)
    with Store(url) as store:
        rows = [
            {"user_id": e.user_id, "item_id": e.item_id, "event": e.event, "timestamp": e.timestamp}
            for e in store.events_after()
        ]
    with pytest.warns(Notice, match="has no new events"):
        sparrec.Popular().fit(sparrec.read(rows), progress=False).update(url).save(tmp_path / "model")
    assert len(read_later(url, sparrec.load(tmp_path / "model").log)) == 0


@pytest.mark.parametrize("users", [5, 40], ids=["fewer rows", "more rows"])
def test_a_rebuilt_store_is_read_from_its_start(url, tmp_path, users):
    model = trained(url)
    for file in tmp_path.glob("events.db*"):
        file.unlink()
    click(url, range(100, 100 + users))
    assert model.update(url).updates[-1].events == 3 * users


@pytest.mark.parametrize("up_to", [30, 60, 63])
def test_expired_rows_stay_in_the_model(url, up_to):
    model = trained(url)
    click(url, [50, 51], start=10)
    expire(url, up_to)
    assert len(model.update(url).log) == 66 - max(0, up_to - 60)
    expire(url, 66)
    with pytest.warns(Notice, match="has no new events"):
        assert len(model.update(url).log) == 60


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize("user", [3, 19], ids=["any user", "the user at the cursor"])
def test_an_erased_user_leaves_at_once_and_may_come_back(url, user):
    model = trained(url)
    with Store(url) as store:
        store.erase(user)
    model = model.update(url)
    assert (str(user) in model.log.users.keys, model.updates[-1].erased, len(model.log)) == (False, 1, 57)
    for day in (1, 2):
        click(url, [user], start=1440 * day)
        model = model.update(url, users=[{"user_id": own, "age": "old"} for own in (1, 2, user)])
    assert (history(model, user), model.log.user_table.ids.keys) == (6, ["1", "2"])


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.parametrize("users", [[], [50]], ids=["alone", "with events"])
def test_items_and_users_from_the_server_join(url, users):
    click(url, range(20))
    with Store(url) as store:
        store.add_items([{"item_id": item, "brand": "Own"} for item in range(9)])
        model = sparrec.Popular().fit(sparrec.read(url), progress=False)
        store.add_items([{"item_id": 70, "brand": "Acme"}])
        store.add_users([{"user_id": user, "age": "old"} for user in (1, 2)])
    click(url, users)
    updated = model.update(url)
    assert updated.recommend([1], where={"brand": "Acme"})["item_id"].to_list() == [70]
    assert updated.log.user_table.ids.keys == ["1", "2"]


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
@pytest.mark.slow
def test_an_agent_learns_from_the_latest_recorded_lists_and_keeps_none(url, monkeypatch):
    def serve(users):
        with Store(url) as store:
            for user in users:
                items = np.random.default_rng(user).permutation(9)[:2].astype(str).tolist()
                store.add_lists([ServedList(f"list {user}", str(user), "m", now(), items, [0.1, 0.1])])
                store.add_events([Event(str(user), items[0], "click", list_id=f"list {user}")])

    def learn(simulator, log, *rest):
        simulated.append(log)
        original(simulator, log, *rest)

    serve(range(30))
    model = sparrec.DQN(dim=4, slots=2, epochs=1, steps=2, early_stopping=False)
    model.fit(sparrec.read(url, impressions=True), progress=False)
    serve(range(30, 40))
    simulated, original = [], agent.Simulator.learn
    monkeypatch.setattr(agent.Simulator, "learn", learn)
    monkeypatch.setattr(from_store, "REREAD", 6)
    updated = model.update(url, progress=False)
    assert np.count_nonzero(simulated[0].served) == 2 * (10 + 5)  # the list of the first event came before it
    assert (len(updated.log), updated.log.served, updated.updates[-1].events) == (40, None, 10)


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_no_file_brings_an_erased_user_back_and_no_erasure_is_done_twice(url, tmp_path):
    model = trained(url)
    with Store(url) as store:
        store.erase("3")
    model.update(url).save(tmp_path / "model")
    model, rows = sparrec.load(tmp_path / "model"), [{"user_id": user, "item_id": 8, "timestamp": T} for user in (3, 4)]
    model = model.update(rows, users=[{"user_id": user, "age": "old"} for user in (3, 4)])
    assert ("3" in model.log.users.keys, history(model, 4), model.log.user_table.ids.keys) == (False, 4, ["4"])

    model = model.update([{"user_id": 3, "item_id": 8, "timestamp": now()}], force=True)
    click(other := f"sqlite:///{tmp_path / 'other.db'}", [60])
    assert history(model.update(other, force=True).update(url, force=True), 3) == 1


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_a_user_stays_ignored_although_nothing_else_was_new(url):
    model = trained(url)
    click(url, [99])
    model = model.update(url, ignore_users=99)
    click(url, [99, 50], start=10)
    for later in (url, sparrec.read(url)):
        updated = model.update(later)
        assert (history(updated, 50), "99" in updated.log.users.keys) == (3, False)
