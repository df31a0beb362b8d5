"""Each option that a message or a note offers works when it is followed."""

import pytest
from exports import NOON, inspected, lines, remedies

CLOCK, LATER = "2026-01-01 12:00:00", "2026-01-01 13:00:00"
KEYED = "".join(f"{row},{row % 3},7\n" for row in range(30))
# The file, and the events that each remedy in turn must give.
REFUSED = {
    "no header": (f"1,20,300,pv,{NOON}\n1,21,300,buy,{NOON + 1}\n", [2]),
    "no header, with spaces": ("1 10\n1 11\n2 10\n", [3]),
    "no header, in words": ("ann,hat\nbo,sock\n", [None, 2]),
    "no header, a gap in the first row": ("u1,a1,\nu1,a2,5\nu2,a1,4\n", [3]),
    "no header, values that are names too": (f"1,7,click,product,{NOON}\n1,8,click,product,{NOON}\n", [2]),
    "no header, from Hive": ("1\x0110\n1\x0111\n", [2]),
    "an id of other things": ("review_id,user_id,joke_id\n1,1,5\n2,2,5\n", [2]),
    "separator": ("user_id^item_id\n1^2\n", [1]),
    "other names": (f"Profile Name,Start Time,Title,Device Type\nAda,{CLOCK},One,TV\n", [1]),
    "no users": ("session_id,Artikel\na,b\n", [1]),
    "nested": (lines({"session": 1, "events": [{"aid": 1, "ts": NOON}, {"aid": 2, "ts": NOON}]}), [2]),
    "two lists": (lines({"user_id": 1, "seen": [{"sku": 1}, {"sku": 2}], "bought": [{"sku": 1}]}), [2]),
    "two users": ("user_id,customer_id,item_id\n,1,1\n5,2,1\n", [2]),
    "two items": ("user_id,sku,product_id\n1,,1\n2,a,1\n3,a,1\n", [3]),
    "two times": (f"user_id,item_id,seen,noted\n1,1,{CLOCK},{LATER}\n1,2,{LATER},{CLOCK}\n", [2, 2]),
    "day or month": ("user_id,item_id,seen\n1,1,01/02/2026\n", [1, 1]),
    "row key": (f"item_id,video_id,user_id\n{KEYED}", [30, 30]),
    "unknown events": ("user_id,item_id,feedback_type\n1,1,read\n1,2,poke\n", [2, 2, 1, 2]),
    "signed": ("user_id,item_id,count\n1,1,2\n1,1,-2\n", [2, 2]),
    "signed money": ("user_id,item_id,order_id,qty,amount\n1,1,1,1,9.5\n1,1,2,1,-9.5\n", [2, 2]),
    "signed dollars": ("user_id,item_id,order_id,amount\n1,1,1,$5.00\n1,1,2,($5.00)\n", [2, 2]),
    "votes": ("user_id,item_id,vote\n1,1,1\n2,1,-1\n", [2, 2, 2]),
}
NOTED = {
    "unrated": "user_id,item_id,rating\n1,1,0\n1,2,5\n",
    "guests": "order_id,customer_id,sku\n1,0,a\n2,0,a\n3,0,a\n4,7,a\n",
    "large share": "user_id,item_id\n" + "-1,a\n" * 9 + "7,a\n",
    "no item": "user_id,item_id\n1,undefined\n1,7\n",
    "item 0": "user_id,item_id\n" + "1,0\n" * 5 + "1,7\n",
    "negative price": "user_id,item_id,order_id,price\n1,1,1,9\n1,1,2,-9\n",
    "not recommended": "user_id,item_id,is_recommended\n1,1,true\n1,2,false\n",
    "scores": "user_id,item_id,my_score\n1,1,3\n1,2,9\n",
    "few logins": "user_id,distinct_id,item_id\n,a,1\n,a,2\n7,b,1\n",
    "a customer for each order": "order_id,customer_id,customer_unique_id,sku\n"
    + "".join(f"{order},c{order},{order % 2},a\n" for order in range(1, 7)),
    "judged": f"user_id,item_id,seen,was,Menge\n1,1,{CLOCK},view,1\n1,2,{LATER},buy,-1\n",
    "status": "user_id,item_id,order_number,status\n1,1,2,paid\n1,2,1,refunded\n",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_messages_remedies_work(name, file, capsys):
    content, events = REFUSED[name]
    path = file(content)
    followed = [
        None if "HEADER" in "".join(remedy) else inspected(capsys, path, *remedy)["events"]
        for remedy in remedies(inspected(capsys, path))
    ]
    assert followed == events


@pytest.mark.parametrize(("name", "returns"), [("signed", [1, 0]), ("signed money", [1, 0]), ("votes", [0, 1, 0])])
def test_the_answer_about_negative_numbers_is_heeded(name, returns, file, capsys):
    path = file(REFUSED[name][0])
    assert [inspected(capsys, path, *remedy)["returns"] for remedy in remedies(inspected(capsys, path))] == returns


@pytest.mark.parametrize("name", NOTED)
def test_a_notes_remedies_change_the_reading(name, file, capsys):
    path = file(NOTED[name])
    first = inspected(capsys, path)
    notes = [note for note in first["notes"] if "HEADER" not in note and remedies(note)]
    assert notes
    for note in notes:
        for remedy in remedies(note):
            assert note not in inspected(capsys, path, *remedy)["notes"]


@pytest.mark.parametrize(
    ("content", "suggested"),
    [
        (f"u1,b1,4.0,{NOON}\nu1,b2,5.0,{NOON}\n", "user_id,item_id,rating,timestamp"),
        (f"u1 b1 4.0 {NOON}\nu1 b2 5.0 {NOON}\n", "user_id,item_id,rating,timestamp"),
        (f"1,{CLOCK},30.23,-97.79,22\n1,{LATER},30.21,-97.1,23\n", "user_id,timestamp,column3,column4,item_id"),
        ("user_id,Item #,SKU\n1,1,a\n2,1,a\n3,1,b\n", "item_id=SKU"),
        (lines({"user_id": 1, "line_items": [{"uid": "x", "catalog_id": "a"}]}), "item_id=line_items.catalog_id"),
        (REFUSED["signed dollars"][0], "line_total=amount"),
    ],
)
def test_the_likeliest_remedy_comes_first(content, suggested, file, capsys):
    assert remedies(inspected(capsys, file(content)))[0][-1] == suggested


def test_the_suggested_key_of_the_items_works(file, capsys):
    words = [file("user_id,item_id\n1,1\n"), "--items", file("name,Art-Nr\nHat,5\n", "items.csv")]
    (remedy,) = remedies(inspected(capsys, *words))
    assert inspected(capsys, *words, *remedy)["listed_items"] == 1
