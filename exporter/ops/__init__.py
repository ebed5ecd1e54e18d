"""What ops mean, stated once for all formats: their shapes, their costs and their operands' roles.

A reader maps its own op types to these kinds in one `OpTable`.
See `docs/internals/adding-an-op.md`.
"""

from exporter.ops.control import Branch, Call, Control, Loop
from exporter.ops.creation import Fill, OneHot, Range, ShapeOf, SizeOf
from exporter.ops.einsum import Einsum
from exporter.ops.elementwise import (
    Activation,
    Comparison,
    Elementwise,
    GatedActivation,
    Normalization,
    Quantization,
    SameShape,
    Select,
)
from exporter.ops.indexing import (
    END,
    Concat,
    Expand,
    Gather,
    GatherND,
    Movement,
    Pad,
    Slice,
    Split,
    Stack,
    StridedSlice,
    Tile,
    Unstack,
)
from exporter.ops.kind import OpKind, Other, Product, Uncounted
from exporter.ops.op import Op, attr, dtype_like, operand, shape_like
from exporter.ops.products import Attention, Contraction, Embedding, Linear, MatMul, Recurrent
from exporter.ops.reductions import Reduction, TopK
from exporter.ops.reshaping import (
    Bundle,
    Cast,
    Flatten,
    Identity,
    Rearrangement,
    Reshape,
    Squeeze,
    Transpose,
    Unsqueeze,
    View,
)
from exporter.ops.spatial import (
    AdaptivePooling,
    Convolution,
    DepthToSpace,
    Pooling,
    Resize,
    Spatial,
    Window,
)
from exporter.ops.table import OpTable
from exporter.ops.xla import GeneralConvolution, StoredContraction

__all__ = [
    "END",
    "Activation",
    "AdaptivePooling",
    "Attention",
    "Branch",
    "Bundle",
    "Call",
    "Cast",
    "Comparison",
    "Concat",
    "Contraction",
    "Control",
    "Convolution",
    "DepthToSpace",
    "Einsum",
    "Elementwise",
    "Embedding",
    "Expand",
    "Fill",
    "Flatten",
    "GatedActivation",
    "Gather",
    "GatherND",
    "GeneralConvolution",
    "Identity",
    "Linear",
    "Loop",
    "MatMul",
    "Movement",
    "Normalization",
    "OneHot",
    "Op",
    "OpKind",
    "OpTable",
    "Other",
    "Pad",
    "Pooling",
    "Product",
    "Quantization",
    "Range",
    "Rearrangement",
    "Recurrent",
    "Reduction",
    "Reshape",
    "Resize",
    "SameShape",
    "Select",
    "ShapeOf",
    "SizeOf",
    "Slice",
    "Spatial",
    "Split",
    "Squeeze",
    "Stack",
    "StoredContraction",
    "StridedSlice",
    "Tile",
    "TopK",
    "Transpose",
    "Uncounted",
    "Unsqueeze",
    "Unstack",
    "View",
    "Window",
    "attr",
    "dtype_like",
    "operand",
    "shape_like",
]
