import numpy as np

from senn_fast._tables.formats import records


def test_the_short_cut_for_plain_quotes_changes_no_record(monkeypatch):
    pieces = ['"a"', '"1.5"', '"é"', "b", ",", ",", ",", "\n", "\n", '"', " ", '"x,y"', '""']
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(pieces, rng.integers(1, 7))) for _ in range(3000)]
    assert sum('"' in x and records._are_quotes_needless(x, ",") for x in texts) > 200
    found = [records.unquoted(text, ",") for text in texts]
    monkeypatch.setattr(records, "_are_quotes_needless", lambda *_: False)
    assert found == [records.unquoted(text, ",") for text in texts]
