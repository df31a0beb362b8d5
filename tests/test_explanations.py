"""Reasons: the facts against values worked out by hand, and the re-ranker's factors against planted patterns."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from segmented import AGES, HITS, STORES, shop
from sketches import events_of

import sparrec
from sparrec.data import Queries
from sparrec.pipeline.explain import tables
from sparrec.pipeline.explain.evidence import Evidence
from sparrec.ranking import Mask

START, DAY = 1_700_000_000, 86_400


def counter(events, items=None):
    return sparrec.Popular().fit(sparrec.read(events, items), progress=False)


def dated(rows, *columns):
    """From rows of a user, an item, a day and these columns."""
    frame = pl.DataFrame(rows, schema=["user_id", "item_id", "timestamp", *columns], orient="row")
    return frame.with_columns(timestamp=(START + DAY * pl.col("timestamp")).cast(int))


def listed(model, user, item, **options):
    """The reason for an item in a user's list."""
    told = model.explain([user], 200, **{"seen": "keep", "steps": 0} | options)
    return told.filter(item_id=item)["reason"][0]


def step(model, user, number):
    return model.explain([user], 1).filter(step=number)["reason"][0]


def strangers(count, day=0, *more):
    """Each has an item of their own, so that nothing else is common."""
    return [(f"u{n}", f"own{n}", day, *more) for n in range(count)]


@pytest.mark.parametrize(
    ("days", "words"),
    [
        ([2, 14, 26, 37, 50, 62, 74, 86], "bought 8 times, about every 12 days, last 14 days ago"),
        ([6, 7, 8, 96], "bought 4 times, every 30 days on average, last 4 days ago"),
        ([90, 99.75], "bought twice, last 6 hours ago"),
        ([70], "bought once, 30 days ago"),
    ],
)
def test_a_repeat_has_its_count_its_rhythm_and_its_age(days, words):
    rows = [("anna", "milk", day, "purchase") for day in days] + [("anna", "milk", 1, "view")]
    model = counter(dated([*rows, *strangers(500, 100, "view")], "event"))
    assert listed(model, "anna", "milk").startswith(f"Item milk is a repeat: {words}.")


def test_a_step_counts_the_orders_before_its_own_and_from_its_own_day():
    rows = [("anna", "milk", day, f"o{day}") for day in (0, 0, 10, 20, 25, 25, 90)]
    model = counter(dated([*rows, *((*row, row[0]) for row in strangers(500))], "order_id"))
    for line in (5, 6):
        assert "is a repeat: bought 3 times, about every 10 days, last 5 days ago." in step(model, "anna", line)
    assert "repeat" not in step(model, "anna", 2)


@pytest.mark.parametrize(
    ("event", "verb"), [("view", "viewed"), ("click", "clicked"), ("listen", "played"), ("fav", "saved")]
)
def test_the_verb_is_the_logs_own(event, verb):
    model = counter(dated([("anna", "a", 0, event), *strangers(100, 3, event)], "event"))
    assert listed(model, "anna", "a") == f"Item a is a repeat: {verb} once, 3 days ago."


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        (0, "No factor stands out for item b."),
        (2, "No factor stands out for item b."),
        (3, "Item b often follows item a."),
    ],
)
def test_a_step_is_no_evidence_for_itself(others, reason):
    pairs = {f"u{n}": "a b" for n in range(others)} | {f"v{n}": f"x{n % 30} y{n % 30}" for n in range(300)}
    assert step(counter(events_of(anna="a b", **pairs)), "anna", 2) == reason


def test_an_item_that_follows_everything_does_not_often_follow_one():
    rng = np.random.default_rng(0)
    others = {f"u{n}": " ".join(f"x{own} b" for own in rng.integers(10, size=20)) for n in range(40)}
    model = counter(events_of(anna="x0", **others))
    assert "often" not in listed(model, "anna", "b")


FILMS = pl.DataFrame(
    [("Alien", "Sci-Fi|Horror", 10.0), ("Dune", "Sci-Fi", 50.0), ("Solaris", "Sci-Fi|Horror", 90.0)]
    + [(f"own{n}", f"Drama {n % 2}", 100.0 + n) for n in range(100)],
    schema=["item_id", "genres", "price"],
    orient="row",
).with_columns(title="item_id")


@pytest.mark.parametrize(
    ("column", "verdicts", "cited"),
    [
        ("rating", [5, 5], 'Horror, Sci-Fi with "Solaris"'),
        ("rating", [5, 0.5], 'Sci-Fi with "Dune"'),
        ("rating", [5, 5, 0.5], 'Sci-Fi with "Dune"'),
        ("event", ["purchase", "purchase", "return"], 'Sci-Fi with "Dune"'),
        ("event", ["purchase", "purchase", "return", "purchase"], 'Horror, Sci-Fi with "Solaris"'),
    ],
)
def test_shared_labels_are_named_and_a_disliked_item_never_is(column, verdicts, cited):
    rows = [("anna", "Solaris" if at else "Dune", at, verdict) for at, verdict in enumerate(verdicts)]
    model = counter(dated([*rows, *strangers(100, 0, verdicts[0])], column), FILMS)
    assert listed(model, "anna", "Alien") == f'"Alien" shares {cited}.'


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ({"price": [2.5, 2.4, *range(10, 110)]}, "Item new is close in price to item old (2.5 against 2.4)."),
        ({"price": [2.5, 2.5, *range(10, 110)]}, "Item new has the same price as item old (2.5)."),
        ({"price": [0.5, 9.5, *range(10, 110)]}, "No factor stands out for item new."),
        ({"aisle": ["A7"] * 2 + ["B1"] * 100}, "Item new shares aisle A7 with item old."),
        ({"look": [[1.0, 0.1], [1.0, 0.0]] + [[0.0, 1.0]] * 100}, "Item new is close in look to item old."),
        (
            {"title": ["The Red Mug (1997)", "The Blue Mug (1997)", *(f"Own {n}" for n in range(100))]},
            '"The Red Mug (1997)" shares the title word mug with "The Blue Mug (1997)".',
        ),
    ],
)
def test_each_kind_of_column_has_its_words(column, reason):
    items = pl.DataFrame({"item_id": ["new", "old", *(f"own{n}" for n in range(100))], **column}, strict=False)
    assert listed(counter(dated([("anna", "old", 0), *strangers(100)]), items), "anna", "new") == reason


@pytest.mark.parametrize(
    ("event", "days", "words"),
    [
        ("purchase", [50] * 10 + [80] * 20, "is selling twice as fast as last month"),
        ("view", [50] * 10 + [80] * 35, "is viewed 3.5 times as often as last month"),
        ("purchase", [80] * 12, "was bought 12 times in the last month, and never in the one before"),
        ("purchase", [50] * 10 + [80] * 11, "is among the 1% most bought items"),
    ],
)
def test_a_trend_sets_the_last_month_against_the_one_before(event, days, words):
    rows = [(f"v{n}", "hit", day, event) for n, day in enumerate(days)]
    steady = [(f"w{day}-{n}", f"own{n}", day, event) for day in (0, 50, 100) for n in range(200)]
    model = counter(dated([*rows, *steady], "event"))
    assert listed(model, "w0-0", "hit") == f"Item hit {words}."
    assert "month" not in model.explain(history=dated([("x", "own0", 0), ("x", "hit", 1)])).filter(step=2)["reason"][0]


def test_without_times_a_new_item_is_one_that_comes_late():
    model = counter(events_of(anna="z", **{f"u{n}": f"a b c d e f{n}" if n > 5 else "a b c d e new" for n in range(9)}))
    assert listed(model, "anna", "new") == "Item new comes late in people's histories, as a new item does."
    assert "late" not in listed(model, "anna", "b")


def test_a_segment_is_the_requests_for_a_list_and_the_events_for_a_step():
    """A quarter of all events are in the north, and all of skis'. So those are four times as common there."""
    rows = [
        (f"u{n}", item, "north" if n < 50 else "south")
        for n in range(200)
        for item in (f"x{n}", "skis" if n < 50 else f"y{n}")
    ]
    events = pl.DataFrame(rows, schema=["user_id", "item_id", "store"], orient="row")
    model = sparrec.Popular().fit(sparrec.read(events, context=["store"]), progress=False)
    words = "is chosen about 4 times as often with store north as overall"
    assert words in listed(model, "u99", "skis", context={"store": "north"})
    assert "store" not in listed(model, "u99", "skis", context={"store": "south"}) + listed(model, "u99", "skis")
    assert words in model.explain(["u0"], context={"store": "south"}).filter(step=2)["reason"][0]


def test_the_reranker_names_the_users_column_that_lifts_an_item():
    events, users = shop()
    model = sparrec.EASE().fit(sparrec.read(events, users=users, context=["store_id"]), progress=False)
    asked = {"history": [{"user_id": 9001, "item_id": 7}], "k": 20, "context": {"store_id": STORES[0]}}
    told = model.explain(**asked, steps=0)
    assert told.filter(factor="first stage")["item_id"].equals(model.recommend(**asked)["item_id"])
    for value, column in ((AGES[0], "age"), (STORES[0], "store_id")):
        named = told.filter("dominant", pl.col("item_id").is_in(HITS[value]))
        assert named["factor"].to_list() == [column] * len(HITS[value])
        assert named["reason"].str.contains(f"with {column} {value} as overall", literal=True).all()


def test_the_counts_are_kept_and_a_model_with_more_items_has_its_own():
    model = sparrec.Ridge().fit(sparrec.read(dated([("anna", "Dune", 0), *strangers(100)]), FILMS), progress=False)
    kept = Evidence.of(model.scorer)
    wider = model.with_items([{"item_id": "Moon", "genres": "Sci-Fi", "price": 7.0, "title": "Moon"}])
    assert listed(wider, "anna", "Moon") == '"Moon" shares Sci-Fi with "Dune".'
    assert Evidence.of(model.scorer) is kept


def test_long_histories_are_cut_and_shares_are_sampled_with_a_notice(monkeypatch):
    model = counter(events_of(anna="a b c d e f", ben="a b", cleo="c d e f"))
    monkeypatch.setattr(tables, "MOST_STEPS", 9)
    monkeypatch.setattr(tables, "SAMPLED_STEPS", 4)

    def steps(**options):
        return model.explain(**options).filter(pl.col("rank").is_null(), factor="item_id")["step"].to_list()

    with pytest.warns(sparrec.Notice, match="12 steps, so only the latest 3 of each .* steps=6"):
        assert steps() == [4, 5, 6, 1, 2, 2, 3, 4]
    assert (len(steps(steps=10**30)), steps(steps=1), steps(steps=0)) == (12, [6, 2, 4], [])
    with pytest.warns(sparrec.Notice, match="sample of 4 of the 9 steps"):
        assert model.factor_shares()["steps"].sum() == 4


@pytest.mark.parametrize("steps", [-1, 1.5, True])
def test_a_wrong_number_of_steps_is_named(steps):
    with pytest.raises(sparrec.InputError, match="steps"):
        counter(events_of(anna="a b")).explain(steps=steps)


# With the re-ranker. Its first stage is all but untrained, so that the factors have the patterns to find.

USERS, ITEMS, ASKED = 1200, 48, 200
SHOP = pl.DataFrame({"item_id": range(ITEMS)}).with_columns(
    shelf=pl.format("shelf {}", pl.col("item_id") % 6), colour=pl.format("colour {}", pl.col("item_id") // 8)
)


def rhythm(rng):
    return np.full(8, rng.integers(ITEMS))


def successor(rng):
    return (rng.integers(ITEMS) + 5 * np.arange(8)) % ITEMS


def shelf(rng):
    return rng.permutation(np.arange(rng.integers(6), ITEMS, 6))


def colour(rng):
    return rng.permutation(8 * rng.integers(6) + np.arange(8))


@cache
def planted(habits, factors):
    """A model of users who take turns at two habits, and each user's items, of which it has learned the first five."""
    rng = np.random.default_rng(0)
    walks = [habits[user % 2](rng).tolist() for user in range(USERS)]
    rows = [
        (user, item, 12 * (at + user / USERS), "purchase")
        for user, items in enumerate(walks)
        for at, item in enumerate(items[:5])
    ]
    weak = {"dim": 4, "layers": 1, "epochs": 1, "learning_rate": 1e-6, "repeats": "off", "initialisation": "random"}
    model = sparrec.MFGAN(**weak, factors=factors)
    model.fit(sparrec.read(dated(rows, "event"), SHOP), device="cpu", progress=False)
    assert model.scorer.reranker is not None
    return model, walks


# Co-occurrence would find a category's items too, and a repeat matches its own category, so each has a shop of its own.
BY_ITEMS, BY_COLUMNS = ((rhythm, successor), "item_id,popularity"), ((shelf, colour), "shelf,colour,popularity")


@pytest.fixture(scope="module")
def staged():
    return planted(*BY_ITEMS)[0]


@pytest.mark.parametrize(
    ("kind", "habit", "factor", "words"),
    [
        (BY_ITEMS, 0, "repeats", r"is a repeat: bought 5 times, about every 12 days, last \d+ days ago"),
        (BY_ITEMS, 1, "item_id", r"often follows item \d+"),
        (BY_COLUMNS, 0, "shelf", r"shares shelf \d with item \d+ and item \d+"),
        (BY_COLUMNS, 1, "colour", r"shares colour \d with item \d+ and item \d+"),
    ],
    ids=["rhythm", "successor", "shelf", "colour"],
)
def test_a_planted_reason_is_named(kind, habit, factor, words):
    (model, walks), users = planted(*kind), range(habit, ASKED, 2)
    told = model.explain(users, 1, steps=0, seen="keep" if factor == "repeats" else "hide").filter("dominant")
    right = [item in walks[user][5:] for user, item in told.select("user_id", "item_id").rows()]
    named = told.filter(pl.Series(right), pl.col("reason").str.contains(words), factor=factor)
    assert len(named) >= 0.8 * len(users)


@pytest.mark.parametrize("kind", [BY_ITEMS, BY_COLUMNS], ids=["items", "columns"])
def test_removing_the_named_factor_lowers_an_item_more_than_removing_any_other(kind):
    model, rows = planted(*kind)[0], np.arange(ASKED)
    scorer, queries = model.scorer, Queries.whole(model.log, rows)
    mask = Mask(scorer.data.known, scorer.data.seen(queries, "auto"))
    items, scores, _ = scorer.reranker.features.candidates(scorer, queries, mask)
    first, terms = scorer.reranker.terms(queries, items, scores)
    whole = first + terms.sum(0)
    best, without = whole.argmax(1), whole - terms[1:]
    log_probabilities = without[:, rows, best] - np.logaddexp.reduce(without, axis=2)

    told = model.explain(model.log.users.keys[:ASKED], 1, steps=0)
    assert told["item_id"][:: len(terms)].cast(str).to_list() == [
        model.log.catalog.ids.keys[at] for at in items[rows, best]
    ]
    named = told["dominant"].to_numpy().reshape(ASKED, -1)[:, 1:]
    assert named.any(1).mean() > 0.9
    assert (log_probabilities.argmin(0) == named.argmax(1))[named.any(1)].mean() > 0.9


def test_a_factor_gets_no_credit_for_the_first_stages_score(staged, monkeypatch):
    def terms(self, queries, items, scores):
        """Every factor only echoes the first stage."""
        first = np.log(scores[..., 0])
        return first, np.stack([50 * first] * len(self.features.names))

    monkeypatch.setattr(type(staged.scorer.reranker), "terms", terms)
    told = staged.explain([1], 1, steps=0)
    assert told.filter(pl.col("factor") != "first stage")["score"].to_list() == [0.5] * (len(told) - 1)
    assert told.filter("dominant")["factor"].item() == "first stage"
    assert "ranks high in the first stage" in told["reason"][0]


def test_an_explanation_depends_on_no_other_user_and_survives_saving(staged, tmp_path):
    staged.save(tmp_path / "m")
    together = staged.explain([7, 4, 3], k=12).filter(user_id=4)
    assert_frame_equal(sparrec.load(tmp_path / "m").explain([4], k=12), together, abs_tol=1e-4)


def test_the_shares_count_the_dominant_factors_of_the_steps(staged):
    events = dated([("anna", item, day) for day, item in enumerate([3, 8, 13, 18, 18, 2, 10])])
    dominant = staged.explain(history=events).filter("dominant", pl.col("rank").is_null())["factor"]
    counted = staged.factor_shares(events).drop_nulls().filter(pl.col("steps") > 0)
    assert dict(counted.select("factor", "steps").rows()) == dict(dominant.value_counts().rows()) != {}


def test_someone_who_has_met_everything_has_steps_and_no_list(staged):
    told = staged.explain(history=dated([("anna", item % ITEMS, item) for item in range(ITEMS + 1)]), seen="hide")
    assert told["rank"].is_null().all()
    assert told["score"].is_between(0, 1).all()
