"""The list of sets, the kinds of source, and wrong or damaged input."""

import gzip
import io
import json
import re
import sys
from pathlib import Path

import polars as pl
import pytest
from disk import files_of_at_most

from sparrec import InputError
from sparrec.datasets import DATASETS, movielens, prepare

FILMS = {"ratings.dat": "1::8::5::900000060\n1::9::2::900000000\n", "movies.dat": "8::Eight (1997)::Action\n"}
VISITS = "timestamp,visitorid,event,itemid,transactionid\n"


def test_the_list_covers_all_five_papers(run):
    status, out, _ = run("")
    listed = pl.read_csv(io.StringIO(out))
    assert (status, out) == run("list")[:2]
    assert listed.to_dicts() == json.loads(run("--json")[1])
    assert set(listed["papers"].drop_nulls().str.split(", ").explode()) == {"COG4Rec", "MFGAN", "LIRD", "LSIC", "LARA"}
    assert listed.filter(access="private")["papers"].to_list() == ["LIRD", "LARA"]


def test_a_terminal_shows_terms_and_where_to_get_a_set(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    assert re.search(r"retailrocket +COG4Rec +by hand +Retailrocket +CC BY-NC-SA", run("")[1])
    assert "kaggle.com/datasets/retailrocket" in run("retailrocket")[1]


def test_the_manual_names_every_set():
    manual = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text(encoding="utf-8")
    assert [name for name in DATASETS if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("source", ["in/zip", "in/tar", "in/tar.gz", "in/loose", "in/loose/ratings.dat", "in/holder"])
def test_any_form_of_the_files_will_do(run, lay, packed, source):
    # Neither a repeat in a subfolder nor a name that leads out of the archive does harm.
    members = {f"../{name}": text for name, text in FILMS.items()} | {"../again/ratings.dat": "?", "README": "?"}
    lay({kind: packed(kind, members) for kind in ("zip", "tar", "tar.gz")})
    lay({f"loose/{name}": text for name, text in FILMS.items()} | {"loose/ml-1m.zip": "not needed"})
    lay({"holder/ml-1m.zip": packed("zip", members), "holder/other.zip": "not needed"})
    status, out, err = run(f"ml-1m --source {source} --out new/out --json")
    assert (status, json.loads(out)["event_count"]) == (0, 2)
    assert "The whole set has 1,000,209 events, and these files have 2." in err
    assert "no redistribution" in err
    assert sorted(path.name for path in Path("new").rglob("*")) == ["events.parquet", "items.parquet", "out"]


def test_retailrocket_events_serve_without_their_properties(run, lay):
    lay({"events.csv": f"{VISITS}1440000000000,1,view,10,\n"})
    assert "done without: item_properties*.csv" in run("retailrocket --source in/events.csv --out out")[2]
    assert pl.read_parquet("out/items.parquet").rows() == [(10,)]


def test_a_7z_archive_is_opened_where_py7zr_is_installed(run, refused, lay):
    py7zr = pytest.importorskip("py7zr", reason="py7zr is not installed")
    with py7zr.SevenZipFile("films.7z", "w") as archive:
        archive.writeall(lay(FILMS))
    assert "Wrote 2 events" in run("ml-1m --source films.7z --out out")[2]
    Path("films.7z").write_bytes(Path("films.7z").read_bytes()[:-20])
    assert "films.7z is cut short or damaged" in refused("ml-1m --source films.7z --out out")


def test_a_7z_archive_must_otherwise_be_unpacked(refused, lay, monkeypatch):
    monkeypatch.setitem(sys.modules, "py7zr", None)
    lay({"yoochoose-data.7z": b"7z\xbc\xaf\x27\x1c"})
    assert "is a 7z archive. Unpack it" in refused("yoochoose --source in --out out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("netflx --out out", "Did you mean 'netflix'?"),
        ("inzone --out out", "the data of LARA, is private"),
        ("retailrocket --out out", "Fetch the zip archive at https://www.kaggle.com/datasets/retailrocket/"),
        ("--out out", "Name a data set"),
        ("ml-1m --source in", "Name a data set and a folder"),
        ("ml-1m --source gone --out out", "gone does not exist"),
        ("ml-1m --source in --mirror in --out out", "Give only one"),
        ("ml-1m --mirror in --out out", "--mirror needs an http"),
        ("ml-1m --source in --out in/movies.dat", "Cannot make the folder"),
        ("ml-100k --source in --out out", "there is no u.data and no u.item"),
        ("netflix --source in/movies.dat --out out", "in/movies.dat is no zip, tar or 7z archive"),
    ],
)
def test_a_wrong_command_says_what_to_do(refused, lay, arguments, message):
    lay(FILMS)
    assert message in refused(arguments)


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("ml-1m", {"ratings.dat": FILMS["ratings.dat"]}, "there is no movies.dat"),
        ("ml-1m", FILMS | {"ratings.dat": "\n"}, "in/ratings.dat is empty"),
        ("ml-1m", FILMS | {"ratings.dat": "1,8,5,900000060\n"}, "in/ratings.dat, line 1: '1,8,5,900000060' is not"),
        ("ml-1m", FILMS | {"ratings.dat": bytes(range(256))}, "in/ratings.dat, line 1"),
        ("ml-1m", FILMS | {"ratings.dat": f"1::{'9' * 30}::5::900000060\n"}, "impossible value"),
        ("ml-1m", FILMS | {"movies.dat": "name,age\nanna,3\n"}, "in/movies.dat is not MovieLens' list of films"),
        ("ml-1m", {f"{at}/{name}": text for at in "ab" for name, text in FILMS.items()}, "could be meant"),
        ("retailrocket", {"events.csv": "user_id,item_id\n1,2\n"}, "would look like 'timestamp,visitorid,"),
        ("retailrocket", {"events.csv": VISITS}, "in/events.csv has no events"),
        ("retailrocket", {"events.csv.gz": gzip.compress(VISITS.encode())[:-6]}, "cut short or damaged"),
        ("netflix", {"mv_1.txt": "7,5,2005-03-02\n", "movie_titles.txt": "1,,A"}, "lacks the item_id"),
        ("netflix", {"mv_1.txt": "1:\n7,5,2005-02-30\n", "movie_titles.txt": "1,,A"}, "impossible value"),
        ("steam", {"steam_reviews.json": "{'user_id': 'a'}", "steam_games.json": "{'id': '1'}"}, "json, line 1"),
        (
            "yahoo-music",
            {"trainIdx1.txt": "0|2\n1\t79\t40\t01:02:03\n", "trackData1.txt": "1|3|4\n"},
            "announces 2 ratings and has 1",
        ),
    ],
)
def test_wrong_files_are_named(refused, lay, name, files, message):
    assert message in refused(f"{name} --source {lay(files)} --out new/out")


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("zip", lambda whole: whole[:-30]),
        ("zip", lambda whole: whole.replace(b"900000060", b"900000061")),
        ("tar", lambda whole: whole[:520]),
        ("tar", lambda whole: whole[:2048]),  # between two members
        ("tar.gz", lambda whole: whole[:-30]),
        ("tar.gz", lambda whole: whole[:-8] + bytes(4) + whole[-4:]),  # only the checksum is wrong
    ],
)
def test_a_damaged_archive_spares_earlier_output(run, refused, lay, packed, kind, spoil):
    whole = packed(kind, FILMS | {"README": "?"})
    lay({"whole": whole, "spoilt": spoil(whole)})
    assert run("ml-1m --source in/whole --out out")[0] == 0
    assert "in/spoilt is cut short or damaged" in refused("ml-1m --source in/spoilt --out out")


def test_an_interruption_leaves_nothing(run, lay, monkeypatch):
    def interrupted(files, write):
        write(pl.DataFrame({"user_id": [1]}))
        raise KeyboardInterrupt

    monkeypatch.setattr(movielens, "convert", interrupted)
    assert run(f"ml-1m --source {lay(FILMS)} --out new/out")[0] == 130
    assert list(Path().iterdir()) == [Path("in")]


def test_a_disk_that_fills_at_the_items_leaves_nothing(tmp_path):
    (tmp_path / "ratings.csv").write_text("userId,movieId,rating,timestamp\n1,1,4.0,900000000\n")
    films = "".join(f"{film},Film {film**9} (1995),Drama\n" for film in range(5000))
    (tmp_path / "movies.csv").write_text("movieId,title,genres\n" + films)
    with files_of_at_most(10_000), pytest.raises(InputError, match="Cannot write"):
        prepare("ml-latest-small", tmp_path / "out", tmp_path, progress=False)
    assert not (tmp_path / "out").exists()
