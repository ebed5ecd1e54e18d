"""One table for all kinds of model, as a pipeline may mix them."""

from __future__ import annotations

from exporter import ops
from exporter.ir import Category, Node
from exporter.readers.coreml.layer_ops import LAYERS
from exporter.readers.coreml.program_ops import OPERATIONS

_OPAQUE = ops.Uncounted(
    "we do not look inside a {op} model", hidden_weights="we do not look inside this kind of model"
)
_MODELS = {
    "glmRegressor glmClassifier": ops.Product(
        lambda op: " + ".join(
            op.formula_name(name) for name in op.node.input_names if name.startswith("weights")
        )
    ),
    "oneHotEncoder featureVectorizer dictVectorizer categoricalMapping arrayFeatureExtractor": (
        ops.Other(category=Category.MOVEMENT)
    ),
    "imputer scaler normalizer": ops.Other(category=Category.NORMALIZATION),
    "nonMaximumSuppression classConfidenceThresholding": ops.Other(),
    "supportVectorRegressor supportVectorClassifier treeEnsembleRegressor treeEnsembleClassifier "
    "bayesianProbitRegressor kNearestNeighborsClassifier itemSimilarityRecommender customModel "
    "linkedModel textClassifier wordTagger visionFeaturePrint soundAnalysisPreprocessing gazetteer "
    "wordEmbedding audioFeaturePrint serializedModel": _OPAQUE,
}


def _key(node: Node) -> str:
    """Tell a layer from an operation of the same name. Only a layer has a port called `input`."""
    return f"layer:{node.op}" if node.op in _SHARED and "input" in node.input_names else node.op


_LAYERS = {name: entry for names, entry in LAYERS.items() for name in names.split()}
_SHARED = {name for names in OPERATIONS for name in names.split()}.intersection(_LAYERS)

TABLE = ops.OpTable(
    {f"layer:{name}" if name in _SHARED else name: entry for name, entry in _LAYERS.items()}
    | OPERATIONS
    | _MODELS,
    _key,
)
