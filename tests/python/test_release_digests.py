"""What qmill makes of the corpus, against what the first release made."""

import json
from fnmatch import fnmatch

import pytest
from cli_support import MODEL, ROOT, attempt, corpus
from release_digests import ENVIRONMENT, digests_of

PINS = json.loads((ROOT / "tests/fixtures/v1/corpus_digests.json").read_text())

# Every digest that has changed since: the reason, the digests, and the models.
CHANGES = []


@pytest.mark.parametrize("name", PINS)
def test_only_the_listed_digests_have_changed(name, tmp_path):
    if attempt("bench", MODEL, "--seconds", 0.01, env=ENVIRONMENT).returncode != 0:
        pytest.skip("the digests are of another instruction set")
    (model,) = corpus().glob(f"*/{name}")
    digests = digests_of(model, tmp_path)
    assert digests.keys() == PINS[name].keys()
    changed = {key for key, pinned in PINS[name].items() if digests[key] != pinned}
    assert changed == {
        key
        for _, keys, models in CHANGES
        for key in keys
        if any(fnmatch(name, pattern) for pattern in models)
    }
    assert all(digests[key] != "refused" for key in changed)
