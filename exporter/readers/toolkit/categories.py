"""The category of op names that mean the same in every framework."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from exporter.ir import Category

# Names in lower case, without underscores, a rank (`2d`) or a version (`V2`).
_NAMES = {
    Category.MATMUL: """matmul batchmatmul gemm linear dense fullyconnected dot dotgeneral mm bmm
        addmm baddbmm bilinear""",
    Category.CONVOLUTION: """conv convolution convtranspose transposeconv deconvolution
        depthwiseconv separableconv""",
    Category.ATTENTION: """attention multiheadattention groupqueryattention
        scaleddotproductattention flashattention""",
    Category.RECURRENT: "rnn lstm gru simplernn rnncell lstmcell grucell bidirectional",
    Category.EINSUM: "einsum",
    Category.EMBEDDING: "embedding embeddingbag embeddinglookup lookuptable",
    Category.NORMALIZATION: """batchnorm batchnormalization fusedbatchnorm layernorm
        layernormalization groupnorm groupnormalization instancenorm instancenormalization rmsnorm
        rmsnormalization lrn normalize l2normalization""",
    Category.ACTIVATION: """activation relu relu6 leakyrelu prelu elu selu celu gelu glu silu swish
        mish sigmoid logistic hardsigmoid hardswish hardtanh tanh softmax logsoftmax softplus
        softsign""",
    Category.POOLING: """pool pooling maxpool maxpooling avgpool averagepool averagepooling
        adaptiveavgpool adaptivemaxpool globalaveragepool globalaveragepooling globalmaxpool
        globalmaxpooling""",
    Category.ELEMENTWISE: """add addn biasadd sub subtract mul multiply div divide realdiv floordiv
        mod floormod pow neg abs exp log sqrt rsqrt square reciprocal erf sin cos floor ceil round
        sign clip clamp maximum minimum where select equal notequal less lessequal greater
        greaterequal eq ne lt le gt ge and or not xor logicaland logicalor logicalnot dropout
        maskedfill scale""",
    Category.REDUCTION: """sum mean prod var std norm amax amin argmax argmin any all cumsum topk
        reducesum reducemean reducemax reducemin reduceprod""",
    Category.MOVEMENT: """reshape view flatten unflatten squeeze unsqueeze expand expanddims
        broadcastto transpose permute concat concatenate cat stack pack unpack unbind split chunk
        slice stridedslice gather scatter pad tile repeat cast identity contiguous clone""",
    Category.SHAPE: "shape shapen size rank",
    Category.CONTROL: "if cond case switch merge while loop scan",
}
_COMMON = {name: category for category, names in _NAMES.items() for name in names.split()}


def categorise(op: str, own: Mapping[str, Category] | None = None) -> Category:
    """Return an op's category. `own` holds a framework's exceptions, by their exact names."""
    return own[op] if own and op in own else _common(op)


@lru_cache(maxsize=4096)
def _common(op: str) -> Category:
    return _COMMON.get(re.sub(r"_|[123]d|v\d$", "", op.lower()), Category.OTHER)
