"""Questions that tests ask of a summary."""

import warnings

import exporter


def figures(model, *args, **kwargs):
    """Return a summary as plain data, whatever it leaves out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exporter.ExportWarning)
        return exporter.summary(model, *args, **kwargs).to_dict()


def macs(model, *args, **kwargs):
    """Return a total that leaves nothing out: the warning of an omission is an error."""
    return exporter.summary(model, *args, **kwargs).macs


def reasons(found, figure="macs"):
    return [each["reason"] for each in found["left_out"] if each["figure"] == figure]
