import errno
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from flask import Flask
from markupsafe import escape
from PIL import Image

import senn_fast as sf
from examples import expert_page

ORIGIN = "http://localhost"
CONCEPTS = [f'<script>alert("{{{{ {j} }}}}")</script>' for j in range(4)]
LABELS = [f"<b>{name}</b> & co" for name in ("naevus", "melanoma", "keratosis", "other")]


def calibrated(labels_of=lambda concepts: concepts.argmax(1), **options):
    """Each label has one concept, and the activations say little, so rows need questions."""
    rng = np.random.default_rng(0)
    concepts = np.eye(4)[rng.integers(4, size=300)]
    activations = np.float32(concepts - 0.5 + rng.normal(size=concepts.shape))
    head = torch.nn.Linear(4, 4, bias=False)
    torch.nn.init.eye_(head.weight)
    options = {"concept_names": CONCEPTS, "label_names": LABELS, **options}
    predictor = sf.InteractivePredictor(
        head, max_questions=2, policy="uncertain", present=4.0, absent=-4.0, **options
    )
    return predictor.calibrate(activations, concepts=concepts, labels=labels_of(concepts))


@pytest.fixture(scope="module")
def predictor():
    return calibrated()


@pytest.fixture
def inputs(predictor, tmp_path):
    """The arguments of ``create_app``. Rows 0 and 1 need questions, and row 2 needs none."""
    images = [tmp_path / f"{row}.png" for row in range(3)]
    for shade, path in enumerate(images):
        Image.new("L", (2, 2), shade).save(path)
    return {
        "predictor": predictor,
        "activations": np.float32([[0.3, 0.3, 0.3, 0.3], [0.2, 0.1, 0.2, 0.2], [-4, -4, 4, -4]]),
        "images": images,
        "state": tmp_path / "dialogue.safetensors",
    }


@pytest.fixture
def serve(inputs):
    return lambda **changes: expert_page.create_app(**inputs | changes).test_client()


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture
def saved(inputs):
    return lambda: inputs["predictor"].resume(inputs["state"])


def filled_in(client, row, *choices):
    """Return the request that a browser would send from a row's page as it is now."""
    page = client.get(f"/rows/{row}").text
    fields = dict.fromkeys(re.findall(r'name="(concept-\d+)"', page))
    data = dict(zip(fields, choices, strict=True))
    data["study"] = re.search(r'name="study" value="(\w+)"', page)[1]
    path = re.search(r'action="(.+?)"', page)[1]
    return {"path": path, "data": data, "headers": {"Origin": ORIGIN}}


def labels_on(page):
    return re.findall(r'class="label">(.*?)<', page)


@pytest.mark.parametrize(("choice", "value"), [("Yes", 1), ("No", 0), ("Cannot tell", np.nan)])
def test_an_answer_is_saved_and_then_redirected(client, saved, choice, value):
    assert f"<strong>{escape(CONCEPTS[1])}</strong>?" in client.get("/rows/1").text
    response = client.post(**filled_in(client, 1, choice))
    assert (response.status_code, response.location) == (303, "/rows/1")
    assert np.argwhere(saved().asked).tolist() == [[1, 1]]
    np.testing.assert_equal(saved().answers[1, 1], value)
    assert f"{escape(CONCEPTS[1])}: <strong>{choice.lower()}<" in client.get("/rows/1").text


def test_a_set_is_shown_only_once_its_row_is_done(client):
    overview = client.get("/").text
    assert "1 of 3 images done" in overview
    assert labels_on(overview) == [escape(LABELS[2])]
    assert labels_on(client.get("/rows/0").text) == []

    page = client.post(**filled_in(client, 0, "Yes"), follow_redirects=True).text
    assert labels_on(page) == [escape(LABELS[0])]
    assert "2 of 3 images done" in page
    assert 'href="/rows/1">Next image' in page
    assert "<form" not in page

    client.post(**filled_in(client, 1, "Yes"))
    assert "All images are done" in client.get("/").text


@pytest.mark.parametrize("first", ["Yes", "No"], ids=["row done", "row goes on"])
@pytest.mark.parametrize("second", ["Yes", "No"])
def test_a_question_takes_only_its_first_answer(client, inputs, first, second):
    one_tab, other_tab = filled_in(client, 0, first), filled_in(client, 0, second)
    client.post(**one_tab)
    before = inputs["state"].read_bytes()
    assert "The first one stands" in client.post(**other_tab, follow_redirects=True).text
    assert inputs["state"].read_bytes() == before


def test_a_restart_keeps_answers_and_open_pages(client, serve, saved):
    sent = filled_in(client, 0, "No")
    client.post(**sent)
    still_open, page = filled_in(client, 0, "Cannot tell"), client.get("/rows/0").text

    restarted = serve()
    assert restarted.get("/rows/0").text == page
    restarted.post(**sent)
    assert saved().n_questions.tolist() == [1, 0, 0]
    restarted.post(**still_open)
    assert saved().n_questions.tolist() == [2, 0, 0]


def test_an_answer_that_cannot_be_saved_is_not_taken(client, saved, monkeypatch):
    def disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    request, page = filled_in(client, 0, "Yes"), client.get("/rows/0").text
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk_full)
        response = client.post(**request)
    assert response.status_code == 503
    assert re.search("was not saved.*No space left", response.text, re.DOTALL)
    assert client.get("/rows/0").text == page

    assert client.post(**request).location == "/rows/0"
    assert saved().n_questions.tolist() == [1, 0, 0]


@pytest.mark.parametrize("n_servers", [1, 2])
def test_answers_at_the_same_time_are_both_kept(serve, saved, monkeypatch, n_servers):
    servers = [serve().application for _ in range(n_servers)]
    clients = servers[0].test_client(), servers[-1].test_client()
    requests = [filled_in(client, row, "No") for row, client in enumerate(clients)]
    both_have_read, save = threading.Barrier(2), type(saved()).save

    def save_late(dialogue, path):
        with suppress(threading.BrokenBarrierError):  # as it must be, if they take turns
            both_have_read.wait(timeout=0.5)
        save(dialogue, path)

    monkeypatch.setattr(type(saved()), "save", save_late)
    with ThreadPoolExecutor(2) as pool:
        responses = pool.map(lambda client, request: client.post(**request), clients, requests)
    assert [response.location for response in responses] == ["/rows/0", "/rows/1"]
    assert saved().n_questions.tolist() == [1, 1, 0]


def test_a_page_about_other_images_cannot_answer(client, serve, inputs, tmp_path):
    state = tmp_path / "other.safetensors"
    other = serve(images=inputs["images"][::-1], state=state)
    assert other.post(**filled_in(client, 0, "Yes")).status_code == 409
    assert not inputs["predictor"].resume(state).asked.any()


def test_a_group_needs_an_answer_for_each_concept(serve, inputs):
    grouped = calibrated(concept_groups=["a", "a", "a", "b"])
    client = serve(predictor=grouped)
    request = filled_in(client, 0, "Yes", "No", "Cannot tell")
    assert f"<legend>{escape(CONCEPTS[2])}<" in client.get("/rows/0").text

    partial = {name: x for name, x in request["data"].items() if name != "concept-1"}
    assert client.post(**request | {"data": partial}).status_code == 400
    client.post(**request)
    dialogue = grouped.resume(inputs["state"])
    np.testing.assert_equal(dialogue.answers[0, :3], [1, 0, np.nan])
    assert dialogue.n_questions.tolist() == [1, 0, 0]


def test_names_stay_text(client):
    pages = [client.get("/rows/0").text]
    client.post(**filled_in(client, 0, "Yes"))
    pages += [client.get(path).text for path in ("/rows/0", "/")]
    for page in pages:
        assert "&lt;" in page
        assert not re.search("<script|<b>", page)


@pytest.mark.parametrize(
    "origin", [None, "null", "http://localhost:8001", "http://other.test", f"{ORIGIN}.other.test"]
)
def test_another_sites_post_is_refused(client, saved, origin):
    headers = {"Origin": origin} if origin else {}
    assert client.post(**filled_in(client, 0, "Yes") | {"headers": headers}).status_code == 403
    assert not saved().asked.any()


@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "127.0.0.1.other.test"])
def test_another_host_name_is_refused(client, saved, host):
    for path in "/", "/rows/0", "/rows/0/image":
        assert client.get(path, headers={"Host": host}).status_code == 400
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.post(**filled_in(client, 0, "Yes") | {"headers": headers}).status_code == 400
    assert not saved().asked.any()


def test_nothing_is_cached_framed_or_loaded_from_elsewhere(client):
    for path in "/", "/rows/0", "/rows/0/image":
        with client.get(path, base_url="http://127.0.0.1:8000") as response:
            assert response.status_code == 200
            assert response.cache_control.no_store
            policy = response.content_security_policy
            assert (policy.default_src, policy.frame_ancestors) == ("'none'", "'none'")
            assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
            assert b"//" not in response.data


def test_only_the_rows_images_are_served(client, inputs):
    for row, path in enumerate(inputs["images"]):
        source = re.search(r'<img src="(.+?)"', client.get(f"/rows/{row}").text)[1]
        with client.get(source) as response:
            assert (response.mimetype, response.data) == ("image/png", path.read_bytes())
    for path in "/rows/3/image", "/rows/-1/image", "/rows/3", "/expert_page.py", "/static/0.png":
        assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("path", "choice", "status"),
    [
        ("/rows/0/questions/0", "Maybe", 400),
        ("/rows/3/questions/0", "Yes", 404),
        ("/rows/2/questions/-1", "Yes", 404),
    ],
)
def test_a_malformed_answer_is_refused(client, saved, path, choice, status):
    assert client.post(**filled_in(client, 0, choice) | {"path": path}).status_code == status
    assert not saved().asked.any()


def test_wrong_inputs_are_refused_and_the_answers_kept(client, serve, inputs, tmp_path):
    client.post(**filled_in(client, 0, "Yes"))
    before, images = inputs["state"].read_bytes(), inputs["images"]
    for message, change in [
        ("2 images for 3 rows", {"images": images[:2]}),
        ("gone.png is missing", {"images": [*images[:2], tmp_path / "gone.png"]}),
        ("is none of .png", {"images": [*images[:2], inputs["state"]]}),
        ("give concept_names", {"predictor": calibrated(concept_names=None)}),
        ("regression", {"predictor": calibrated(lambda x: x, task="regression")}),
        ("another calibration", {"predictor": calibrated(stop="any")}),
        ("other activations", {"activations": inputs["activations"][::-1]}),
    ]:
        with pytest.raises(ValueError, match=message):
            serve(**change)
    assert inputs["state"].read_bytes() == before


@pytest.mark.parametrize(
    "convert",
    [torch.tensor, lambda values: pd.DataFrame(values, index=[2, 0, 1], columns=CONCEPTS)],
    ids=["tensor", "frame"],
)
def test_activations_may_be_of_another_library(serve, inputs, saved, convert):
    client = serve(activations=convert(inputs["activations"]))
    client.post(**filled_in(client, 0, "Yes"))
    assert saved().n_questions.tolist() == [1, 0, 0]


def test_start_options_reach_the_dialogue(serve, saved):
    serve(alpha=0.2)
    assert saved().alpha == 0.2


def test_the_demo_listens_on_loopback_and_goes_on_after_a_restart(tmp_path, monkeypatch):
    clients = []

    def run(app, host, port, debug):
        assert (host, port, debug) == ("127.0.0.1", 8000, False)
        clients.append(app.test_client())

    monkeypatch.setattr(Flask, "run", run)
    expert_page.main(tmp_path / "demo", 8000)
    row = re.search(r'/rows/(\d+)">Next image', clients[0].get("/").text)[1]
    clients[0].post(**filled_in(clients[0], row, "Cannot tell"))
    expert_page.main(tmp_path / "demo", 8000)
    assert "<strong>cannot tell</strong>" in clients[1].get(f"/rows/{row}").text
