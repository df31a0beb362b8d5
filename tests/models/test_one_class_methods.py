"""Methods as the manual of version 0.2 showed them: one class with the hooks, on each of its base classes.

`tests/follows.py` is that manual's example, word for word. Neither it nor the imports here may be brought up to date.
"""

import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
from follows import Follows
from planted import CATALOGS, planted
from polars.testing import assert_frame_equal
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import sparrec
from sparrec.data import Queries
from sparrec.models.audience import VectorAudience
from sparrec.models.cold.base import ForNewItems
from sparrec.models.matrices import liked_matrix
from sparrec.models.sequential.model import Sequential
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.settings import PlainSettings
from sparrec.models.trained import NetworkSettings, OneNetwork, Trained
from sparrec.models.warm import inherit
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemTower
from sparrec.training.batches import Shuffled
from sparrec.training.phase import Phase
from sparrec.training.randomness import own_randomness

NO_COUNTS = {"neighbours": 0, "initialisation": "random"}  # which would find a pattern without any training
QUIET = {"device": "cpu", "progress": False}


class Autoencoder(nn.Module):
    def __init__(self, features, ids):
        super().__init__()
        self.history, self.target = ItemTower(features, 8, ids=ids), ItemTower(features, 8, ids=ids)

    def logits(self, likes):
        return likes @ self.history() @ self.target().T

    def forward(self, likes):
        return {"loss": binary_cross_entropy_with_logits(self.logits(likes * (torch.rand_like(likes) < 0.5)), likes)}


def dense(queries):
    return torch.from_numpy(liked_matrix(queries).toarray())


def rows_of(model):
    likes = dense(Queries.whole(model.knowledge.state))
    return partial(Shuffled, len(likes), 16, lambda rows, rng: likes[rows])


class Small(OneNetwork[NetworkSettings], VectorAudience):
    name, settings_type = "small", NetworkSettings
    batches = rows_of

    def build(self, features):
        return Autoencoder(features, ids=True)

    @torch.no_grad()
    def query_vectors(self, queries):
        return dense(queries) @ self.network.history()

    def item_vectors(self):
        return self.network.target().detach()

    def scores(self, queries):
        return self.query_vectors(queries) @ self.item_vectors().T

    def take_in(self, placing):
        super().take_in(placing)
        self.took_in = len(placing.catalog)


class Cold(ForNewItems[NetworkSettings], OneNetwork[NetworkSettings]):
    name, settings_type = "cold", NetworkSettings
    batches = rows_of

    def build(self, features):
        return Autoencoder(features, ids=False)

    @torch.no_grad()
    def pair_scores(self, queries, items):
        return self.network.logits(dense(queries))[:, items]


class Own(Trained[NetworkSettings]):
    name, settings_type = "own", NetworkSettings

    def learn(self, run, validate):
        self.begin(run)
        with own_randomness(run.seed):
            self.network = Autoencoder(item_features([], len(self.log.catalog)), ids=True)
            inherit(self.network, self.earlier and self.earlier.network)
            optimizers = lambda: [torch.optim.Adam(self.network.parameters(), 0.01)]  # noqa: E731
            self.train(Phase("own", self.network, optimizers, rows_of(self), self.settings.epochs, validate))

    @torch.no_grad()
    def scores(self, queries):
        return self.network.logits(dense(queries))


class Doubled(Likelihood):
    def losses(self, outlook, batch):
        return {"loss": 2 * self.likelihood(outlook, batch), "doubled": torch.ones(())}


class Refined(Sequential[PlainSettings]):
    name, settings_type = "refined", PlainSettings

    def objective(self):
        return Doubled(self.policy, self.settings)

    def refine(self, validate):
        self.train(self.phase("refining", 1, 0.5))


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (Follows(), "sequence"),
        (Small(epochs=8), "taste"),
        (Own(epochs=8), "taste"),
        (Cold(epochs=8), "attributes"),
        # Without neighbours, whose counts would find the pattern by themselves.
        (Refined(dim=16, dropout=0.1, epochs=8, batch_size=128, learning_rate=0.01, **NO_COUNTS), "sequence"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_it_finds_its_pattern(model, pattern):
    events, following = planted(pattern)
    model.fit(sparrec.read(events, CATALOGS.get(pattern)), **QUIET)
    assert len(model.recommend(k=1, seen="hide").join(following, on=["user_id", "item_id"])) >= 0.9 * len(following)


def test_the_example_chooses_compares_and_keeps_what_it_learned_as_its_own():
    log = sparrec.read(planted("sequence")[0])
    model = Follows().fit(log, **QUIET)
    assert model.settings.fade == 0.5 and model.shares.shape == (40, 40)
    assert sparrec.compare([Follows(), "popular"], log, progress=False).ranking == ["follows", "popular"]
    assert_frame_equal(pickle.loads(pickle.dumps(model)).recommend(), model.recommend())
    with pytest.raises(AttributeError, match="'Follows' object has no attribute 'sharez'"):
        model.sharez  # noqa: B018


def test_its_objective_and_its_phases_are_the_ones_trained():
    model = Refined(dim=8, epochs=1, early_stopping=False).fit(sparrec.read(planted("sequence")[0]), **QUIET)
    assert [(phase.name, phase.epochs[0]["doubled"]) for phase in model.record] == [("training", 1), ("refining", 1)]


@pytest.mark.parametrize("kind", [Small, Cold])
def test_it_takes_in_new_items_and_finds_their_audience(kind):
    events = planted("attributes")[0]
    model = kind(epochs=8).fit(sparrec.read(events, CATALOGS["attributes"]), **QUIET)
    new = pl.DataFrame({"item_id": [100], "brand": ["a"]})
    assert np.isin(model.audience(new)["user_id"], events.filter(pl.col("item_id") < 9)["user_id"]).all()
    assert kind is Cold or (model.with_items(new).took_in, hasattr(model, "took_in")) == (37, False)


def test_a_model_still_gives_its_vectors_under_their_first_names():
    model = sparrec.ALS(dim=4, l2=1).fit(sparrec.read(planted("taste")[0]), **QUIET)
    assert model.item_vectors().equal(model.scorer.item_embeddings())
    assert model.query_vectors(Queries.whole(model.log)).shape == (300, 4)


class Scaled(Follows):
    def __init__(self, scale=1.0, **settings):
        self.shares = None
        super().__init__(**settings)
        self.scale = scale

    def scores(self, queries):
        return super().scores(queries) * self.scale


def test_its_hooks_and_its_users_see_the_same_attributes():
    model = Scaled(2.0).fit(sparrec.read(planted("sequence")[0]), **QUIET)
    doubled, model.scale = model.recommend([0], 1)["score"][0], 6.0
    assert model.recommend([0], 1)["score"][0] == pytest.approx(3 * doubled)
    assert model.shares.shape == (40, 40) and isinstance(model, Scaled)


def test_it_starts_from_itself_and_stays_as_it_was_when_fitting_fails():
    def interrupt(*_):
        raise KeyboardInterrupt

    events = planted("taste")[0]
    model = Small(epochs=2).fit(sparrec.read(events.head(800)), **QUIET)
    before = model.recommend()
    with pytest.raises(KeyboardInterrupt):
        model.fit(sparrec.read(events), on_epoch=interrupt, **QUIET)
    assert_frame_equal(model.recommend(), before)
    assert len(model.fit(sparrec.read(events.tail(800)), start_from=model, **QUIET).log.users) == 200


def test_its_own_phases_keep_their_names_and_epochs_when_they_are_repeated():
    class Longer(Refined):
        def refine(self, validate):
            self.train(self.phase("refining", self.epochs(validate, 3), 0.5))

    model = Longer(dim=8, epochs=4).fit(sparrec.read(planted("sequence")[0]), **QUIET)
    assert [phase.name for phase in model.record] == ["training", "refining", "training on all events", "refining"]
    assert [len(phase.epochs) for phase in model.record[1::2]] == [4, 3]


@pytest.mark.parametrize("base", [Sequential, sparrec.SASRec])
def test_its_objective_finds_the_targets_among_the_drawn_items_and_its_batching_may_be_any_function(base):
    class PlainSoftmax(Likelihood):
        def losses(self, output, batch):
            logits = nn.functional.linear(output.states[::2], output.table, batch.correction(len(output.table)))
            return {"loss": nn.functional.cross_entropy(logits[:, : len(batch.draws)], batch.targets[::2])}

    class Own(base):
        name, settings_type = "own", PlainSettings

        def objective(self):
            return PlainSoftmax(self.policy, self.settings)

        def batching(self):
            return super().batching().__call__

    (events, following), sizes = planted("sequence"), {"dim": 16, "epochs": 8, "batch_size": 64, "negatives": 4}
    model, log = Own(**sizes, **NO_COUNTS, loss="sampled", learning_rate=0.01, dropout=0), sparrec.read(events)
    assert model.fit(log, time_limit=1e-9, **QUIET).record[-1].name == "catching up"
    best = model.fit(log, **QUIET).recommend(k=1, seen="keep")
    assert len(best.join(following, on=["user_id", "item_id"])) > 0.9 * len(following)


def test_a_fit_that_was_cut_short_leaves_nothing_behind_for_the_next(monkeypatch):
    monkeypatch.setattr("sparrec.models.sequential.initialisation.TRUSTS", (0.125,))
    log, used, fresh = sparrec.read(planted("taste")[0]), Refined(dim=4, epochs=1), Refined(dim=4, epochs=1)
    used.fit(log, time_limit=1e-9, **QUIET).fit(log, **QUIET)
    assert used.recommend().equals(fresh.fit(log, **QUIET).recommend())


def test_its_windows_have_one_length_in_every_phase():
    events = pl.DataFrame({"user_id": np.arange(600) // 60, "item_id": np.arange(600)})
    lengths = []
    model = Refined(dim=4, epochs=1, batch_size=256)
    model.fit(sparrec.read(events), on_trial=lambda own, _: lengths.append(own.settings.max_length), **QUIET)
    assert lengths == [model.settings.max_length] == [160]


def test_vectors_of_its_own_get_no_index_as_they_need_not_give_its_order():
    with pytest.raises(sparrec.InputError, match="an index cannot serve it"):
        Small(epochs=1).fit(sparrec.read(planted("taste")[0]), **QUIET).with_index()


@pytest.mark.parametrize(("kind", "settings"), [(sparrec.Auto, {"models": "popular,ease"}), (sparrec.ALS, {"dim": 4})])
def test_a_subclass_that_changes_nothing_gives_the_same_lists(kind, settings):
    class Same(kind):
        pass

    log = sparrec.read(planted("taste")[0])
    assert_frame_equal(*(own(**settings).fit(log, **QUIET).recommend() for own in (kind, Same)))


def test_a_hook_that_is_never_called_and_an_attribute_that_is_taken_are_named():
    with pytest.warns(sparrec.Notice, match="never calls Taught.teach"):
        type("Taught", (sparrec.FM,), {"teach": print})
    with pytest.raises(TypeError, match="Give your own attribute another name"):
        Follows().data = np.ones(3)
