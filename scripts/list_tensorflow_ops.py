"""Write the ports of each op in the installed TensorFlow to the table that its reader ships."""

from pathlib import Path

from tensorboard.compat.proto.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session as c_api

from exporter.readers.tensorflow import definitions

SHIPPED = Path(definitions.__file__).with_name(definitions.TABLE_FILE)
_ARG_FIELDS = ("name", "type", "type_attr", "number_attr", "type_list_attr", "is_ref")


def registered() -> OpList:
    """Return each op's arguments, and the defaults of the attributes that count or type them."""
    registry = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    table = OpList()
    for op in sorted(registry.op, key=lambda op: op.name):
        entry = table.op.add(name=op.name)
        used = set()
        for args, copies in ((op.input_arg, entry.input_arg), (op.output_arg, entry.output_arg)):
            for arg in args:
                copies.add(**{field: getattr(arg, field) for field in _ARG_FIELDS})
                used |= {arg.type_attr, arg.number_attr, arg.type_list_attr}
        for attr in op.attr:
            if attr.name in used and attr.HasField("default_value"):
                entry.attr.add(name=attr.name, default_value=attr.default_value)
    return table


if __name__ == "__main__":
    SHIPPED.write_bytes(registered().SerializeToString(deterministic=True))
