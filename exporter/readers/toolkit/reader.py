"""How a reader describes itself to the registry, and what it is handed."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from exporter.errors import ExportWarning
from exporter.ir import Graph, Value
from exporter.ir.gpus import Gpu
from exporter.ir.memory_timeline import Measure
from exporter.ir.weights import Weights
from exporter.readers.toolkit.files import ModelFile
from exporter.running.runs import PlainRun, Rerun, Site


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What the user asked for, apart from the model."""

    warn: Callable[[ExportWarning], None]
    """Report what could not be worked out. This never raises, even under `strict`."""
    inputs: Any = None
    kwargs: Mapping[str, Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Only those that the reader declares. From the command line, values may be strings."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes by name, for a reader that makes up inputs. It notes those in `Graph.dims`."""
    needed_names: Sequence[str] = ()
    """If any, the names of nodes or tensors. A reader may leave out what these do not need."""
    simulates: bool = False
    """Whether a reader that can must read a live model without computing anything."""
    wants_saved_bytes: bool = False
    """Whether to set `Node.saved_bytes`, for a reader that can."""
    observe: Callable[[Value, Any], Any] | None = None
    """With the option `values`, is shown each tensor of the run, weights too, as a NumPy array.

    The array is the observer's only during the call. A dtype that NumPy lacks comes as `float32`.
    A value in a body may be shown once for each run of it.
    """
    observe_plain: Callable[[Graph, PlainRun], None] | None = None
    """Is shown a run with the default settings, by a reader whose recording has other ones."""
    runtime: str | None = None
    """The provider or device to run a file on, or `unoptimised` for no run but the recorded one."""
    wants_only_statistics: bool = False
    """Whether the observers only record statistics, which a reader may then set by itself."""
    observe_gradient: Callable[[Value, Any], None] | None = None
    """With `values` and `gradients`, is shown a value of the forward pass and its gradient.

    Show every floating-point value that leads to the loss: weights and results of ops alike. The
    graph needs no nodes for the backward pass. The loss is the model's scalar output, if it has
    one. Otherwise start each output from standard normal numbers of a fixed seed: from ones, the
    gradient before a softmax or a normalisation would be zero.
    """

    @property
    def has_inputs(self) -> bool:
        """Tell whether the user gave any example inputs."""
        return self.inputs is not None or bool(self.kwargs)

    @property
    def runs_model(self) -> bool:
        """Tell whether even a file must be run."""
        return bool(self.options.get("profile") or self.options.get("values"))


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryOptions:
    """The work whose memory is asked for. The fields are the arguments of `memory`."""

    training: bool = False
    optimizer: Any = None
    """For training, `None` leaves the optimizer's step out."""
    loss: Callable[[Any], Any] | None = None
    autocast: str | None = None
    checkpointing: bool = False
    gradient_accumulation: int = 1
    device: str | None = None
    """`cpu` or `cuda`, if the user has said which."""
    gpu: Gpu | None = None
    dtype: str | None = None
    lora: Any = None
    quantization: Any = None
    generate: int | None = None
    run: bool = False


Rerunning = Callable[[Any, Request, Mapping[Site, Any]], AbstractContextManager[Rerun]]
"""Takes a model, and the NumPy dtype of each of its tensors that will be changed or wanted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FileReader:
    """Reads one format of file or directory."""

    format: str
    """The name that `format=` selects. Readers may share one."""
    recognises: Callable[[ModelFile], bool]
    """Tell from the structure, cheaply. Say yes to a truncated file, so that `read` names it."""
    read: Callable[[ModelFile, Request], Graph]
    """Raises `MalformedError` for a file that breaks its format's rules."""
    description: str = ""
    """What messages call such a file, as in `an ONNX model`."""
    takes_inputs: bool = False
    """Whether `read` takes sizes from the user's example inputs, as `infer_shapes` does."""
    extensions: tuple[str, ...] = ()
    """In lower case, with the dot. They only decide which reader is asked first."""
    options: tuple[str, ...] = ()
    priority: int = 0
    """Among readers that recognise a file, the highest wins, whatever the extension."""
    add_work: Callable[[Graph], None] | None = None
    """Sets `Node.work` throughout a graph that `read` has made."""
    weights: Callable[[ModelFile], Weights] | None = None
    """Gives the values of the weights, which can be read for as long as the file is open."""
    measure_memory: Callable[[ModelFile, Request, MemoryOptions], Measure] | None = None
    """Follows a real step. Without it, `memory` goes by the graph."""
    rerunning: Rerunning | None = None
    """Runs a model with tensors changed, so that `compare` can measure a layer's effect."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ObjectReader:
    """Reads one framework's live objects."""

    format: str
    recognises: Callable[[Any, Request], bool]
    """Tell without importing the framework. A plain function is known only by its inputs."""
    read: Callable[[Any, Request], Graph]
    takes_inputs: bool = True
    """Whether `read` uses the example inputs. If not, they are checked against its graph."""
    options: tuple[str, ...] = ()
    priority: int = 0
    """The highest wins: a Keras model is also a module of its backend."""
    add_work: Callable[[Graph], None] | None = None
    """Sets `Node.work` throughout a graph that `read` has made."""
    weights: Callable[[Any], Weights] | None = None
    """Gives the values of the weights, where they are not in a state dict or the like."""
    measure_memory: Callable[[Any, Request, MemoryOptions], Measure] | None = None
    """Follows a real step. Without it, `memory` goes by the graph."""
    rerunning: Rerunning | None = None
    """As for a file."""
    as_input: Callable[[Any, Any], Any] | None = None
    """Given a model and any framework's array, gives the tensor that the model takes for it."""


def lazy(reference: str) -> Callable[..., Any]:
    """Return the function `package.module:name`, to be imported at its first call."""

    def call(*args: Any) -> Any:
        return pkgutil.resolve_name(reference)(*args)

    return call
