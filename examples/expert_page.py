"""A web page on which an expert answers a dialogue's questions, each beside its row's image.

python examples/expert_page.py  # needs Flask; then open http://127.0.0.1:8000

``create_app`` serves any model, and ``write_demo`` makes one for handwritten digits. The dialogue
lives in its file alone, and every request reads it from there. So an answer counts once it is
saved, and no restart, tab or second server holds a copy that could be out of date.
"""

import argparse
import hashlib
import math
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from flask import Flask, abort, redirect, render_template, request, send_file, url_for
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

import senn_fast as sf

ANSWERS = {"Yes": 1.0, "No": 0.0, "Cannot tell": math.nan}
IMAGE_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp"
HEADERS = {
    "Cache-Control": "no-store",  # so that the back button shows a row as it stands now
    # The page loads only its own images, and no other site may frame it or show them.
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_app(predictor, activations, images, state, **start_options):
    """Return the Flask app that asks about some rows.

    Args:
        predictor: a calibrated ``InteractivePredictor``, with concept and label names.
        activations: ``(N, C)``, on the CPU.
        images: the path of each row's image.
        state: the file that keeps the dialogue. If it exists, the dialogue goes on from there.
        start_options: for ``predictor.start``, such as ``context`` and ``groups``.
    """
    images, state = [Path(path).resolve() for path in images], Path(state).resolve()
    check_inputs(predictor, activations, images)
    concept_names, label_names = np.array(predictor.concept_names), np.array(predictor.label_names)
    # Forms carry this, since a tab may still be open from other rows that were served on this port.
    study = hashlib.sha256(repr((state, images)).encode()).hexdigest()
    lock = FileLock(f"{state}.lock", timeout=10)

    def saved_dialogue():
        return predictor.resume(state, np.asarray(activations))

    with lock:
        if not state.exists():
            predictor.start(activations, **start_options).save(state)
        saved_dialogue()  # raises if the file is of other rows, or of another calibration

    app = Flask(__name__, template_folder=Path(__file__).resolve().parent, static_folder=None)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]  # against DNS rebinding
    app.jinja_env.globals.update(
        concept_names=concept_names, label_names=label_names, choices=ANSWERS, study=study
    )

    def page(view, **values):
        dialogue = saved_dialogue()
        waiting = np.flatnonzero(~dialogue.done).tolist()
        return render_template(
            "expert_page.html", view=view, dialogue=dialogue, waiting=waiting, **values
        )

    @app.before_request
    def check_request():
        if request.method == "POST" and request.origin != f"{request.scheme}://{request.host}":
            abort(403, "Answers are taken only from this server's own page.")
        if request.view_args and request.view_args["row"] >= len(images):
            abort(404)

    @app.after_request
    def add_headers(response):
        response.headers.update(HEADERS)
        return response

    @app.get("/")
    def overview():
        return page("overview")

    @app.get("/rows/<int:row>")
    def show_row(row):
        return page("row", row=row)

    @app.get("/rows/<int:row>/image")
    def image(row):
        return send_file(images[row])

    @app.post("/rows/<int:row>/questions/<int:question>")
    def answer(row, question):
        if request.form["study"] != study:
            abort(409, "That page was about other images, so its answer was not taken.")
        try:
            with lock:
                dialogue = saved_dialogue()
                if dialogue.questions[row] != question:
                    return redirect(url_for("show_row", row=row, repeated=1), 303)
                answers = answers_in(request.form, dialogue.asking[row])
                dialogue.answer([answers], rows=[row], questions=[question])
                dialogue.save(state)
        except OSError as error:  # such as a full disk, or the lock's timeout
            app.logger.error("An answer was not saved: %s", error)
            return page("row", row=row, error=error), 503
        return redirect(url_for("show_row", row=row), 303)

    return app


def check_inputs(predictor, activations, images):
    if predictor.concept_names is None or predictor.label_names is None:
        raise ValueError("the page speaks in words: give concept_names and label_names")
    if predictor.task == "regression":
        raise ValueError("the page shows sets of labels, which task='regression' does not give")
    if len(images) != len(activations):
        raise ValueError(f"there are {len(images)} images for {len(activations)} rows")
    for path in images:
        if not path.is_file() or path.suffix.lower() not in IMAGE_SUFFIXES:
            raise ValueError(f"{path} is missing, or is none of {', '.join(IMAGE_SUFFIXES)}")


def answers_in(form, asking):
    """Return ``(C,)`` answers. The form needs one for each concept that the question is about."""
    answers = np.full(len(asking), math.nan)
    for concept in np.flatnonzero(asking):
        choice = form.get(f"concept-{concept}")
        if choice not in ANSWERS:
            abort(400, f"Each concept needs one of these answers: {', '.join(ANSWERS)}.")
        answers[concept] = ANSWERS[choice]
    return answers


# The demo's concepts, each with the digits that usually have it.
SHAPES = {
    "one large loop": [0],
    "a single upright stroke": [1],
    "a small loop in the upper half": [8, 9],
    "a small loop in the lower half": [6, 8],
    "a flat bar along the top": [5, 7],
    "a flat bar along the bottom": [2],
    "a hook at the bottom, open to the left": [3, 5, 9],
    "two strokes that cross": [4, 7, 8],
}


def write_demo(folder, n_rows=20):
    """Write images of digits, their activations, and a predictor for a simulated expert."""
    torch.manual_seed(0)
    pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
    pixels = pixels.float() / 16
    shapes = torch.stack([torch.isin(digits, torch.tensor(x)) for x in SHAPES.values()], dim=1)
    # So few training rows leave the model unsure, which gives it something to ask.
    training, held, new = torch.randperm(len(digits)).tensor_split([100, -n_rows])
    encoder = nn.Linear(64, len(SHAPES))
    head = nn.Sequential(nn.Sigmoid(), nn.Linear(len(SHAPES), 10))
    truth = {"concepts": shapes[training], "labels": digits[training]}
    model = sf.models.ConceptBottleneck(encoder, head)
    sf.models.train(model, pixels[training], **truth, epochs=300, learning_rate=0.03)
    activations = encoder(pixels).detach()

    predictor = sf.InteractivePredictor(
        head, 0.02, max_questions=4, concept_names=list(SHAPES), label_names=list("0123456789")
    )
    predictor.calibrate(activations[held], concepts=shapes[held], labels=digits[held])

    folder.mkdir(parents=True, exist_ok=True)
    for row, ink in enumerate(pixels[new].reshape(-1, 8, 8)):
        picture = Image.fromarray(np.uint8(255 * (1 - np.pad(ink, 3))))
        picture.resize((448, 448), Image.Resampling.BICUBIC).save(folder / f"{row}.png")
    np.save(folder / "activations.npy", activations[new])
    predictor.save(folder / "predictor.safetensors")  # last, since it marks the folder as whole


def main(folder, port):
    if not (folder / "predictor.safetensors").exists():
        write_demo(folder)
    predictor = sf.load(folder / "predictor.safetensors")
    activations = np.load(folder / "activations.npy")
    images = [folder / f"{row}.png" for row in range(len(activations))]
    app = create_app(predictor, activations, images, folder / "dialogue.safetensors")
    app.run("127.0.0.1", port, debug=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer questions about handwritten digits.")
    parser.add_argument("--folder", type=Path, default="results/expert_page")
    parser.add_argument("--port", type=int, default=8000)
    main(**vars(parser.parse_args()))
