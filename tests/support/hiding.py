"""Takes a framework's private names away, one at a time, as a later release might."""

import warnings
from unittest.mock import patch

from exporter import ExportWarning
from exporter.errors import UnsupportedVersionError
from exporter.readers.toolkit.private import Private, PrivateMember


def path_of(name):
    return name.path if isinstance(name, PrivateMember) else name.paths[0]


def declared(module):
    """Return the paths of the names that a `compat.py` declares."""
    found = vars(module).values()
    return {path_of(each) for each in found if isinstance(each, Private | PrivateMember)}


def hide_each_name(*jobs):
    """Run each job without each name that it uses, and return the paths of all those names.

    The job must then give what it did before, or one error or warning that names what is gone.
    """
    used = set()
    for job in jobs:
        expected, names = _watched(job)
        for name in names:
            with hidden(name):
                result, messages = _outcome(job)
            shown = path_of(name).replace(":", ".")
            if messages:
                assert len(messages) == 1, (shown, messages)
                assert f"has no {shown}" in messages[0], (shown, messages)
            else:
                assert result == expected, shown
        assert _outcome(job) == (expected, []), "A failure has left a trace."
        used.update(map(path_of, names))
    return used


def _watched(job):
    names = {}

    def noting(method):
        return lambda self, *args: method(names.setdefault(self, self), *args)

    with (
        patch.object(Private, "__bool__", noting(Private.__bool__)),
        patch.object(PrivateMember, "of", noting(PrivateMember.of)),
    ):
        result, messages = _outcome(job)
    assert messages == []
    return result, list(names)


def hidden(name):
    """Return a context in which a release lacks a name."""
    if isinstance(name, PrivateMember):
        return patch.object(name, "name", f"{name.name}_gone")
    return patch.multiple(name, paths=[f"{each}_gone" for each in name.paths], _found=None)


def _outcome(job):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, errors = job(), []
        except UnsupportedVersionError as error:
            result, errors = None, [str(error)]
    warned = [str(each.message) for each in caught if issubclass(each.category, ExportWarning)]
    return result, errors + warned
