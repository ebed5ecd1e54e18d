"""TensorFlow: graphs in files, logs and SavedModels, and live graphs, functions and modules."""

from __future__ import annotations

from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import FileReader, ObjectReader, Request, lazy

_OPTIONS = ("signature", "infer_shapes")
_MESSAGES = {
    f"{package}.{name}"
    for package in ("tensorflow", "tensorboard")
    for name in ("GraphDef", "MetaGraphDef")
}
_MODELS = ("Graph", "PolymorphicFunction", "ConcreteFunction", "AutoTrackable")
_TENSORS = ("Tensor", "Variable", "TypeSpec", "CompositeTensor")


def _is_message(model: object, _: Request) -> bool:
    return getattr(getattr(type(model), "DESCRIPTOR", None), "full_name", None) in _MESSAGES


def _is_live(model: object, request: Request) -> bool:
    return is_instance(model, "tensorflow", *_MODELS) or (
        callable(model)
        and not isinstance(model, type)
        and any(is_instance(leaf, "tensorflow", *_TENSORS) for leaf in example_leaves(request))
    )


_add_work = lazy(f"{__name__}.costs:add_work")

READERS = (
    FileReader(
        format="tensorflow",
        add_work=_add_work,
        recognises=lazy(f"{__name__}.recognise:is_model"),
        read=lazy(f"{__name__}.files:read_model"),
        weights=lazy(f"{__name__}.weight_values:of_file"),
        description="a TensorFlow graph",
        takes_inputs=True,
        extensions=(".pb", ".pbtxt", ".meta", ".graphdef"),
        options=_OPTIONS,
    ),
    FileReader(
        format="tensorflow",
        add_work=_add_work,
        recognises=lazy(f"{__name__}.recognise:is_training_output"),
        read=lazy(f"{__name__}.files:read_training_output"),
        description="a TensorFlow graph",
        takes_inputs=True,
        options=_OPTIONS,
        priority=-3,  # Logs and checkpoints often lie beside a model of another format.
    ),
    ObjectReader(
        format="tensorflow",
        add_work=_add_work,
        recognises=_is_message,
        read=lazy(f"{__name__}.protos:read"),
        weights=lazy(f"{__name__}.weight_values:of_message"),
        options=_OPTIONS,
    ),
    ObjectReader(
        format="tensorflow",
        add_work=_add_work,
        recognises=_is_live,
        read=lazy(f"{__name__}.live:read"),
        options=_OPTIONS,
    ),
)
