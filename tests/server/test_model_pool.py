"""New model files, shared traffic, and the whole loop."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import serving, until

import sparrec
from sparrec.cli import main
from sparrec.io.archive import read_archive, write_archive
from sparrec.simulation.shop import demo_shop
from sparrec.store import Store

USER = "visitor-1"


def state(client):
    return client.get("/v1/models").json()["models"][0]


def test_a_new_file_is_taken_up_with_no_failed_request(client, model_file, popular):
    gone = sparrec.load(popular).recommend([USER])["item_id"][0]
    client.ok("items", items=[{"item_id": gone, "available": False}])
    old, done = client.ids(user_id=USER), threading.Event()
    new = sparrec.load(popular).recommend([USER], block=[gone])["item_id"].to_list()

    def keep_asking():
        lists = [client.ids(user_id=USER)]
        while not done.wait(0.01):
            lists.append(client.ids(user_id=USER))
        return [*lists, client.ids(user_id=USER)]

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            popular.replace(model_file)
            until(lambda: state(client)["version"] == 2)
        finally:
            done.set()
    for lists in (asker.result() for asker in askers):
        swap = lists.index(new)
        assert lists == [old] * swap + [new] * (len(lists) - swap)
    assert old != new


def test_a_broken_file_is_refused_and_the_old_model_stays(client, model_file, saved):
    before, whole = client.ids(user_id=USER), saved.read_bytes()
    tree = read_archive(saved, "model")
    tree["learned"]["weights"] = {name: array * np.nan for name, array in tree["learned"]["weights"].items()}
    for damage, said in (
        (lambda: model_file.write_bytes(whole[: len(whole) // 2]), "cut short"),
        (lambda: write_archive(model_file, "model", tree), "weights are damaged"),
        (model_file.unlink, "There is no model file"),
    ):
        damage()
        (model,) = client.ok("reload")["models"]
        assert said in model["problem"]
        assert (model["version"], client.ids(user_id=USER)) == (1, before)
    model_file.write_bytes(whole)
    (model,) = client.ok("reload")["models"]
    assert (model["version"], model["problem"]) == (2, None)


def test_users_are_shared_out_as_set_and_stay_with_their_model(model_file, popular, sqlite):
    users = [f"visitor-{number}" for number in range(1, 4001)]
    with serving([model_file, popular], sqlite, shares=[3, 1]) as client:
        names = [client.service.pool.serving(user).name for user in users]
        assert Counter(names)["shop"] == pytest.approx(3000, abs=100)
        models = {"shop": sparrec.load(model_file), "popular": sparrec.load(popular)}
        for user, name in zip(users[:12], names, strict=False):
            assert client.ok("recommend", user_id=user)["model"] == name
            assert client.ids(user_id=user) == models[name].recommend([user])["item_id"].to_list()
    with serving([popular, model_file], sqlite, shares=[0.25, 0.75]) as client:
        assert [client.service.pool.serving(user).name for user in users] == names


def visit(client, visitors, items):
    """Each visitor gets a list before each thing that they do, and quotes it if it had the item."""
    prices, done = dict(items.select("item_id", "price").rows()), Counter()
    for (user,), steps in visitors.group_by("user_id", maintain_order=True):
        for item, event in steps.select("item_id", "event").head(4).rows():
            answer = client.ok("recommend", user_id=user)
            quoted = answer["list_id"] if item in [one["item_id"] for one in answer["items"]] else None
            reaction = {"user_id": user, "item_id": item, "event": event, "price": prices[item], "list_id": quoted}
            client.ok("events", events=[reaction])
            done[answer["model"], event] += 1
            done[answer["model"], "revenue"] += prices[item] * (event == "purchase")
        done[answer["model"], "users"] += 1
    return done


@pytest.mark.filterwarnings("ignore::sparrec.Notice")
def test_the_loop_closes(shop, popular, tmp_path, sqlite, capsys):
    path, settings = tmp_path / "shop.sparrec", {"dim": 16, "layers": 1, "epochs": 1, "early_stopping": False}
    sparrec.COG4Rec(**settings).fit(sparrec.read(*shop), progress=False).save(path)
    visitors, items = demo_shop(70, seed=1)  # ten of them are new
    with serving([path, popular], sqlite, explore=0.2) as client:
        done = visit(client, visitors, items)
        user = next(user for n in range(61, 71) if client.service.pool.serving(user := f"visitor-{n}").name == "shop")
        history = client.get(f"/v1/users/{user}").json()["events"]
        assert len(history) == 4

        with pytest.raises(SystemExit) as ended:
            main(["train", sqlite, "--from", str(path), "--out", str(path)])
        assert ended.value.code == 0, capsys.readouterr().err
        until(lambda: state(client)["version"] == 2)
        retrained = sparrec.load(path)
        assert len(retrained.log.users) == 70
        assert client.get(f"/v1/users/{user}").json()["events"] == history  # held now, and not counted twice
        assert client.ids(user_id=user, record=False) == retrained.recommend([user])["item_id"].to_list()

        ab_results = client.get("/v1/ab").json()
    assert len(ab_results["rows"]) == 6
    for row in ab_results["rows"]:
        total = done[row["model"], {"clicks": "view", "purchases": "purchase"}.get(row["measure"], "revenue")]
        assert row["users"] == done[row["model"], "users"]
        assert row["per_user"] == pytest.approx(total / row["users"])
        assert row["low"] < row["per_user"] < row["high"]
    assert not any("shares" in warning for warning in ab_results["warnings"])
    with Store(sqlite) as store:
        quoted = {event.list_id for event in store.events_after()} - {None}
        assert set() < quoted <= {served.list_id for served in store.lists()}
