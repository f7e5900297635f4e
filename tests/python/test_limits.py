"""Input past a stated limit. bench/limits.py times the same files."""

from cli_support import error_of
from oversized import cases


def test_each_limit_has_its_message(tmp_path):
    errors = {
        case.name: (case.message, error_of(*case.arguments)) for case in cases(tmp_path)
    }
    assert {
        name: error for name, (message, error) in errors.items() if message not in error
    } == {}
