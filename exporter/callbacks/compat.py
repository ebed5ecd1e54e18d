"""The private names of trainers, and of what they feed a model."""

from exporter.readers.toolkit.private import PrivateMember

LOGGED_STEP = PrivateMember(
    "count steps as the loggers do", "lightning.Trainer.fit_loop.epoch_loop._batches_that_stepped"
)
REPLICA_SPECS = PrivateMember(
    "log a distributed fit", "tensorflow.distribute.PerReplicaSpec._value_specs"
)
