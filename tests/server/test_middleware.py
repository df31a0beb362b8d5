"""Keys, limits, bad input and overload."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance
from serving import serving, until

from sparrec import InputError
from sparrec.cli import main
from sparrec.server import limits, process as server_process
from sparrec.server.middleware import Access

WRITE, READ = "write-0123456789abcdef", "read-0123456789abcdef"
JSON = {"Content-Type": "application/json"}
EVENT = {"user_id": "anna", "item_id": "P001"}


@pytest.mark.parametrize(
    ("path", "body", "field", "said"),
    [
        ("recommend", {"k": 0}, "k", "greater than or equal to 1"),
        ("recommend", {"k": limits.K + 1}, "k", "1000"),
        ("recommend", {"k": True}, "k", "integer"),
        ("recommend", '{"k": NaN}', "k", "integer"),
        ("recommend", {"userid": 1}, "userid", "Did you mean 'user_id'"),
        ("recommend", {"user_id": [1]}, "user_id", "number, or text"),
        ("recommend", {"user_id": "\ud800"}, "user_id", "number, or text"),
        ("recommend", {"seen": "all"}, "seen", "'hide'"),
        ("recommend", {"history": [{}]}, "history[0].item_id", "required"),
        ("recommend", {"history": [EVENT] * (limits.HISTORY + 1)}, "history", "at most 1000"),
        ("recommend", {"history": [EVENT | {"event": "wish"}]}, "history[0].event", "--value wish=2"),
        ("recommend", {"where": {"brnd": "Alder"}}, "where", "Did you mean 'brand'"),
        ("recommend", {"where": {"price": "low"}}, "where", "holds numbers"),
        ("recommend", {"at_most": {"size": 1}}, "at_most", "Unknown item column"),
        ("recommend", {"preferences": {"brand": "Aldr"}}, "preferences", "'Alder'"),
        ("recommend", '{"k": 1', "body", "not valid JSON"),
        ("recommend", "[]", "body", "JSON object"),
        ("events", {"events": [EVENT] * (limits.BATCH + 1)}, "events", "at most 1000"),
        ("events", {"events": [EVENT | {"user_id": "null"}]}, "events[0].user_id", "missing id"),
        ("events", {"events": [{"item_id": 1}]}, "events[0].user_id", "required"),
        ("events", {"events": [EVENT, EVENT | {"timestamp": "today"}]}, "events[1].timestamp", "ISO 8601"),
        ("events", {"events": [EVENT | {"price": float("inf")}]}, "events[0].price", "finite"),
        ("events", {"events": [EVENT | {"prise": 1}]}, "events[0].prise", "Did you mean 'price'"),
        ("items", {"items": [{"item_id": 1, "brand": {}}]}, "items[0].brand", "text, a number"),
        ("explain", {"user_id": "stranger"}, "history", "No event"),
        ("audience", {"items": []}, "items", "at least 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_its_field(reader, path, body, field, said):
    response = reader.post(f"/v1/{path}", content=body if isinstance(body, str) else json.dumps(body), headers=JSON)
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert said in response.json()["detail"]


def test_bodies_that_cannot_be_read_are_refused(reader):
    for content in (b"\xff\xfe\xfa", b"[" * 100_000, b'{"k": ' + b"9" * 5000 + b"}"):
        assert reader.post("/v1/recommend", content=content, headers=JSON).status_code in (400, 422)
    as_form = reader.post("/v1/events", content=json.dumps({"events": [EVENT]}), headers={"Content-Type": "text/plain"})
    assert "Content-Type" in as_form.json()["detail"]  # which is all that another site's page could send
    assert reader.post("/v1/recommend").json()["fallback"]


def test_a_body_that_is_too_large_or_too_slow_is_not_waited_for(reader, monkeypatch):
    chunks = iter([b" " * limits.BODY_BYTES, b"{}"])
    assert reader.post("/v1/recommend", content=chunks, headers=JSON).status_code == 413
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.1)
    for length, status in ((10**9, b"413"), (10, b"408")):
        with socket.create_connection(("127.0.0.1", reader.base_url.port), timeout=60) as raw:
            raw.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length)
            assert raw.recv(12).endswith(status)


@pytest.mark.parametrize("examples", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_no_request_from_the_spec_gets_a_server_error(client, examples):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:
        modes = list(GenerationMode) if operation.method == "post" and operation.path != "/v1/reload" else None
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes or [GenerationMode.POSITIVE]])

        @seed(0)
        @settings(
            max_examples=examples,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases)
        def fuzz(case):
            case.call_and_validate(base_url=client.url, checks=checks)

        fuzz()


def test_overload_is_shed_and_passes(client, monkeypatch):
    store_client, go = client.service.store_client, threading.Event()
    recent = store_client.recent
    monkeypatch.setattr(store_client, "recent", lambda users: (go.wait(60), recent(users))[1])
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 4)
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(client.ids) for _ in range(4)]
        until(lambda: "sparrec_open_requests 5.0" in client.get("/metrics").text)
        shed = client.post("/v1/recommend", json={})
        assert (shed.status_code, shed.headers["retry-after"]) == (503, "1")
        assert client.get("/health").status_code == 200
        go.set()
    assert [request.result() for request in waiting] == [client.ids()] * 4
    assert 'sparrec_requests_total{route="/v1/recommend",status="200"} 5.0' in client.get("/metrics").text


def test_a_key_for_reading_cannot_write_or_erase(model_file, sqlite):
    reads = [("POST", "/v1/recommend", {}), ("GET", "/v1/users/anna", None), ("GET", "/metrics", None)]
    writes = [
        ("POST", "/v1/events", {"events": [EVENT]}),
        ("POST", "/v1/items", {"items": []}),
        ("POST", "/v1/reload", None),
        ("DELETE", "/v1/users/anna", None),
    ]
    with serving(model_file, sqlite, Access(WRITE, READ)) as client:
        for headers, reading, writing in (
            ({}, 401, 401),
            ({"Authorization": f"Bearer {WRITE}x"}, 401, 401),
            ({"Authorization": f"Bearer {READ}"}, 200, 403),
            ({"X-API-Key": READ}, 200, 403),
            ({"Authorization": f"Bearer {WRITE}"}, 200, 200),
        ):
            statuses = [
                client.request(how, at, json=body, headers=headers).status_code for how, at, body in reads + writes
            ]
            assert statuses == [reading] * len(reads) + [writing] * len(writes)
        assert client.get("/health").status_code == 200
        assert client.get("/openapi.json").json()["paths"]["/v1/events"]["post"]["security"] == [{"key": []}]


def test_without_a_key_a_public_name_is_refused(reader):
    assert reader.get("/v1/users", headers={"Host": "shop.example:8000"}).status_code == 403
    assert reader.get("/v1/users", headers={"Host": "localhost:8000"}).status_code == 200


def test_only_loopback_does_without_a_key():
    for host in ("127.0.0.1", "::1", "localhost"):
        Access().check_address(host)
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "shop.example"):
        with pytest.raises(InputError, match="SPARREC_API_KEY"):
            Access().check_address(host)
        Access(WRITE).check_address(host)
        Access(no_key=True).check_address(host)


@pytest.mark.parametrize(
    ("arguments", "variables", "said"),
    [
        (["--host", "0.0.0.0"], {}, "needs a key"),
        ([], {"SPARREC_API_KEY": "s3cret"}, "at least 16"),
        ([], {"SPARREC_API_KEY": WRITE, "SPARREC_READ_KEY": WRITE}, "are the same"),
        (["--share", "1", "--share", "2"], {}, "one --share for each"),
        (["shop.sparrec"], {}, "a name of its own"),
        (["missing.sparrec"], {}, "There is no model file"),
        (["--explore", "2"], {}, "from 0 to 1"),
        (["--store", "events.db"], {}, "sqlite:///events.db"),
        (["--store", "sqlite:///no/such/events.db"], {}, "Check the path"),
    ],
)
def test_a_mistaken_command_never_listens(model_file, monkeypatch, capsys, arguments, variables, said):
    monkeypatch.chdir(model_file.parent)
    monkeypatch.setattr(server_process, "listen", lambda *_: pytest.fail("It went on to listen."))
    monkeypatch.setattr(server_process, "log_to_standard_error", lambda: None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit) as ended:
        main(["serve", str(model_file), *arguments])
    told = capsys.readouterr().err
    assert (ended.value.code, said in told) == (2, True), told
    assert not any(value in told for value in variables.values())


def test_a_port_in_use_is_named(reader):
    with pytest.raises(InputError, match="Choose another --port"):
        server_process.listen("127.0.0.1", reader.base_url.port)
