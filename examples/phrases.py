"""From an encoder and a list of phrases to a sparse head, prediction sets and their explanations.

python examples/phrases.py  # needs transformers, and downloads 90 MB of weights

No concept is labelled. The task is to tell which part of Python's standard library a line of a
docstring comes from, and a concept is the line's similarity to a phrase. For images, swap the
encoder for CLIP or SigLIP: the rest stays as it is.
"""

import ast
import sysconfig
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import senn_fast as sf

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SOURCES = {
    "mail": ["email/*.py", "mailbox.py", "smtplib.py"],
    "concurrency": ["asyncio/*.py", "threading.py", "concurrent/futures/*.py"],
    "logging": ["logging/*.py"],
    "numbers": ["_pydecimal.py", "fractions.py", "statistics.py"],
    "archives": ["tarfile.py", "zipfile.py", "zipfile/*.py", "gzip.py", "lzma.py", "bz2.py"],
    "imports": ["importlib/*.py", "pkgutil.py"],
}
PHRASES = """
a message header, a sender's address, a mailbox, an attachment, a character encoding, a mail server
an event loop, a coroutine, a thread, a lock, a future's result, a socket, waiting, cancelling
a log record, a severity level, a handler, formatting text, a warning, a filter, configuration
rounding, a decimal digit, a square root, infinity, the sign of a number, an average, a fraction
a compressed file, extracting an archive, a directory, reading bytes, a file's permissions
a module, a package, a loader, source code, a search path, bytecode, a cache, an exception
"""


def docstrings(patterns):
    """Return the distinct first lines of the docstrings in some of the library's files."""
    root, lines = Path(sysconfig.get_path("stdlib")), set()
    for path in (path for pattern in patterns for path in root.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                lines.add((ast.get_docstring(node) or "").partition("\n")[0])
    return sorted(line for line in lines if len(line.split()) >= 5)


@torch.no_grad()
def embed(texts):
    """Return unit vectors: the mean over each text's tokens."""
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    sums = []
    for first in range(0, len(texts), 32):
        tokens = tokenizer(texts[first : first + 32], padding=True, return_tensors="pt")
        states = encoder(**tokens).last_hidden_state
        sums.append((states * tokens["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


def main(n_rows=1500):
    rows = [(line, label) for label, patterns in SOURCES.items() for line in docstrings(patterns)]
    texts, labels = np.random.default_rng(0).permutation(rows)[:n_rows].T
    phrases = [phrase for line in PHRASES.strip().splitlines() for phrase in line.split(", ")]
    embeddings, directions = np.split(embed([*texts.tolist(), *phrases]), [len(texts)])
    training, held, new = np.split(np.arange(len(texts)), [len(texts) // 2, 3 * len(texts) // 4])

    scores = embeddings @ directions.T
    activations = (scores - scores[training].mean(0)) / scores[training].std(0)
    head = sf.models.sparse_head(activations[training], labels[training], concepts_per_label=5)
    for label, weights in zip(head.classes, head.weights[0], strict=True):
        strongest = [phrases[j] for j in np.argsort(-weights) if weights[j] > 0]
        print(f"{label}: {', '.join(strongest)}")

    cp = sf.ConformalPredictor(head, concept_names=phrases)
    cp.calibrate(activations[held], labels=labels[held])
    print(f"\n{cp.evaluate(activations[new], labels=labels[new])}")
    sets = cp.predict(activations[new])
    row = int(np.argmax(sets.labels.sum(1) == 2))
    print(f"\n{texts[new][row]}\n{sets.explain(row)}")

    missed = sf.added_information(activations, embeddings, labels, random_state=0)
    low, high = missed.interval
    print(f"\nThe phrases miss {missed.gain:.2f} nats of the embedding ({low:.2f} to {high:.2f}).")


if __name__ == "__main__":
    main()
