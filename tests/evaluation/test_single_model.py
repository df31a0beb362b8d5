import polars as pl
import pytest
from sketches import events_of, log_of, questions

import sparrec
from sparrec import Popular, Repeat, evaluate
from sparrec.evaluation import fit_and_compare
from sparrec.simulation.shop import demo_shop


def asked(past, later, **options):
    result = evaluate(Repeat().fit(log_of(**past)), events_of(**later), **options)
    return questions(result.evaluator.cases), result


def test_a_known_user_starts_from_their_stored_history():
    cases, result = asked({"anna": "a@1 b@2", "ben": "c@1"}, {"cara": "a@5 c@6", "anna": "a@7 c@8"})
    assert cases == [("a b", "a"), ("a b a", "c"), ("a", "c")]
    assert result.notes == []


def test_a_visit_goes_on_into_the_later_events_unless_there_is_a_pause():
    _, result = asked({"anna": "a@1", "ben": "b@1"}, {"anna": "b@5 a@90", "ben": "a@90"})
    assert result.evaluator.split.log.visits.tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("past", "later", "expected"),
    [
        ("a@1 b@2", "a@1 b@2 a@3", [("a b", "a")]),
        ("a@1 b@2", "b@2 b@2", [("a b", "b")]),
        ("a b c", "c d", [("a b c", "d")]),
        ("a a b", "a a b a", [("a a b", "a")]),
    ],
)
def test_learned_events_are_left_out_and_counted(past, later, expected):
    cases, result = asked({"anna": past, "ben": "d@1" if "@" in past else "d"}, {"anna": later})
    assert cases == expected
    assert f"Left out {len(later.split()) - 1} of {len(later.split())} events: the model has learned" in result.notes[0]


def test_without_times_a_repeat_is_not_taken_for_a_learned_event():
    assert asked({"anna": "a a b"}, {"anna": "b"})[0] == [("a a b", "b")]


def test_an_event_from_before_the_stored_historys_end_is_not_held_out():
    cases, result = asked({"anna": "a@1 b@5"}, {"anna": "b@3 a@6"})
    assert cases == [("a b", "a")]
    assert "afterwards" in result.notes[0]


def test_an_unknown_item_is_a_counted_miss():
    result = evaluate(Repeat().fit(log_of(anna="a@1 a@2")), events_of(anna="new@3 a@4"))
    assert (result.figure("repeat", "hr")["value"], result.evaluator.unknown_events) == (0.5, 1)


def test_the_training_file_alone_is_refused_with_a_remedy():
    history = {"anna": "a@1 b@2 a@3"}
    with pytest.raises(sparrec.InputError, match=r"Left out 3 of 3 events.*split='time'"):
        asked(history, history)


def test_a_split_trains_a_copy_with_the_same_settings_even_on_new_items():
    items = pl.DataFrame({"item_id": ["a"], "title": ["A"], "size": [1.5], "tags": ["x|y"], "look": [[1.0, 2.0]]})
    model = Repeat(order="frequent").fit(sparrec.read(events_of(anna="a a"), items))
    result = evaluate(model, events_of(ben="new new a new", cara="a new"), split="last")
    assert (result.figure("repeat", "hr", 10)["value"], result.evaluator.unknown_events) == (1, 0)
    assert result.runs["repeat"][0].settings["order"] == "frequent"
    assert len(model.log) == 2


def test_fitting_scores_a_model_before_it_learns_the_held_out_events():
    log = log_of(**{f"user{number}": f"first own{number}" for number in range(60)})
    model = Popular()
    result = fit_and_compare(model, log)
    assert (result.figure("popular", "hr")["value"], result.evaluator.unknown_events) == (0, 30)
    assert len(model.log) == len(log)


def test_a_trained_model_stands_beside_both_rules():
    model = sparrec.SASRec(dim=8, layers=1, epochs=1)
    result = fit_and_compare(model, sparrec.read(demo_shop(100)[0]), progress=False)
    assert (list(result.runs), result.reference) == (["sasrec", "popular", "repeat"], "repeat")
    assert result.to_dict()["runs"][0]["record"][0]["epochs"][0]["loss"] > 0


def test_a_tiny_log_gives_a_model_but_no_comparison():
    model = Popular()
    assert fit_and_compare(model, log_of(anna="a b")) is None
    assert len(model.recommend(seen="keep")) == 2
