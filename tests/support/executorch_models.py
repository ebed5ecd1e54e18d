"""Small ExecuTorch programs. A table is a dict, whose keys are a slot and `struct`'s letter."""

import flatbuffers
import numpy as np

_FLOAT, _BOOL = 6, 11
_SLOTS = {"B": "Uint8", "b": "Int8", "i": "Int32", "I": "Uint32", "q": "Int64", "?": "Bool"}


def _union(kind, fields):
    return {"0B": kind, "1": fields}


def _tensor(*sizes, dtype=_FLOAT, name=None, offset=0):
    stored = {"5I": 1, "9": {"1": name}} if name else {"6": {"0I": 1, "1I": offset}}
    return _union(5, {"0b": dtype, "2i": list(sizes), **stored})


def _integer(number):
    return _union(2, {"0q": number})


def _integers(*places):
    return _union(7, {"0q": list(places)})


def _call(index, *places, kind=1):
    return _union(kind, {"0i": index, "1i": list(places)})


def _plan(name, values, inputs, outputs, instructions, kernels=()):
    operators = [dict(zip("01", each.split("."), strict=True)) for each in kernels]
    ends = {"3i": inputs, "4i": outputs}
    return {"0": name, "2": values, **ends, "5": [{"2": instructions}], "6": operators}


def network():
    """A convolution, a ReLU, a pooling, a view that has no instruction, and a dense layer."""
    values = [
        *(
            _tensor(1, 3, 8, 8),
            _tensor(4, 3, 3, 3, name="conv.weight"),
            _tensor(4, name="conv.bias"),
        ),
        *(_integer(0), _integer(1), _integer(2), _union(3, {"0?": False})),
        *(_integers(3, 3), _integers(4, 4), _integers(5, 5)),
        *(_tensor(1, 4, 6, 6), _tensor(1, 4, 6, 6), _tensor(1, 4, 3, 3, offset=640)),
        *(_tensor(1, 4, 3, 3, dtype=4), _union(10, {"0i": [12, 13]})),
        _tensor(1, 36, offset=640),
        *(_tensor(36, 5, name="dense.weight"), _tensor(5, name="dense.bias"), _tensor(1, 5)),
    ]
    instructions = [
        _call(0, 0, 1, 2, 8, 7, 8, 6, 7, 4, 10, 10),
        _call(1, 10, 11, 11),
        _call(2, 11, 9, 9, 7, 8, 6, 12, 13, 14),
        _call(3, 17, 15, 16, 4, 4, 18, 18),
    ]
    kernels = ["convolution", "relu", "max_pool2d_with_indices", "addmm"]
    kernels = [f"aten::{each}.out" for each in kernels]
    return {"1": [_plan("forward", values, [0], [18], instructions, kernels)]}


def flow():
    """Has a method that returns a number, and one that skips a product and calls a delegate."""
    values = [_tensor(2, 2), _tensor(dtype=_BOOL), _tensor(2, 2), _tensor(2, 3)]
    instructions = [
        _union(3, {"0i": 0, "1i": 2}),
        _union(4, {"0i": 1, "1i": 3}),
        _call(0, 0, 0, 2, 2),
        _call(0, 2, 3, kind=2),
    ]
    run = _plan("run", values, [0, 1], [3], instructions, ["aten::mm.out"])
    return {"1": [_plan("size", [_integer(7)], [], [0], []), run | {"7": [{"0": "Npu"}]}]}


def as_flatbuffer(root):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, "", root), b"ET12")
    return bytes(builder.Output())


def _write(builder, letter, item):
    """Return a number as it is, and the offset of anything else."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, dict):
        written = {key: _write(builder, key[1:], each) for key, each in item.items()}
        builder.StartObject(10)
        for key, each in written.items():
            kind = (
                "UOffsetTRelative" if isinstance(item[key], str | list | dict) else _SLOTS[key[1:]]
            )
            getattr(builder, f"Prepend{kind}Slot")(int(key[0]), each, 0)
        return builder.EndObject()
    if isinstance(item, list) and letter:
        return builder.CreateNumpyVector(np.array(item, f"<{letter}"))
    if isinstance(item, list):
        offsets = [_write(builder, "", each) for each in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    return item
