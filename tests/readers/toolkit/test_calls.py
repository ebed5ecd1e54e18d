from collections import UserDict, namedtuple

import pytest

from exporter.readers.toolkit.calls import argument_names, call_arguments, missing_inputs

Pair = namedtuple("Pair", "a b")
TOKENS = UserDict(ids=1, types=2)


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (lambda a, b: 0, (1, 2), ((1, 2), {})),
        (lambda items: 0, [1, 2], (([1, 2],), {})),
        (lambda pair: 0, Pair(1, 2), ((Pair(1, 2),), {})),
        (lambda ids, types, mask=None: 0, TOKENS, ((), dict(TOKENS))),
        (lambda ids=None, **rest: 0, TOKENS, ((), dict(TOKENS))),
        (lambda *args, **kwargs: 0, TOKENS, ((), dict(TOKENS))),
        (lambda batch: 0, TOKENS, ((TOKENS,), {})),
        (lambda batch, **rest: 0, TOKENS, ((TOKENS,), {})),
    ],
)
def test_inputs_become_the_call_that_the_user_means(function, inputs, expected):
    assert call_arguments(function, inputs, None) == expected


def test_arguments_are_named_from_the_signature():
    assert argument_names(lambda x, *more: 0, 3) == ["x", "more_0", "more_1"]


def test_the_error_shows_the_call_to_write():
    assert "inputs=(image, text)" in str(missing_inputs("Clip", lambda image, text, scale=1: 0))
