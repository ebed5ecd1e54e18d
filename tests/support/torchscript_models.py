"""TorchScript files that are written without PyTorch."""

import io
import math
import struct
import zipfile

LINEAR = """\
class Linear(Module):
  __parameters__ = ["weight", ]
  __buffers__ = []
  def forward(self: __torch__.Linear, input: Tensor) -> Tensor:
    return torch.linear(input, self.weight, None)
"""
STEPS = """\
class Steps(Module):
  __parameters__ = []
  __buffers__ = []
  def forward(self: __torch__.Steps, x: Tensor, scale: float=2.) -> Tuple[Tensor, Tensor]:
    if torch.ne(torch.dim(x), 2):
      ops.prim.RaiseException(torch.format("rank {}", torch.dim(x)), "builtins.ValueError")
    else:
      pass
    states = annotate(List[Tensor], [])
    h = x
    for i in range(3):
      h0 = torch.relu_((getattr(self, "größe")).forward(h, ))
      _0 = torch.append(states, h0)
      h = h0
    if bool(torch.gt(torch.sum(h), CONSTANTS.c0)):
      y = torch.mul(h, scale)
    else:
      y = torch.view(h, [(torch.size(h))[0], -1])
    a, b, = torch.chunk(y, 2, 1)
    return (torch.stack(states), torch.cat([b, a], 1))
"""
WITHOUT_INPUTS = LINEAR + STEPS.replace("x: Tensor, ", "").replace(
    "Tensor]:\n", "Tensor]:\n    x = torch.ones([5, 4])\n"
)
"""This has all of its shapes without any sizes from the user."""


def text(value):
    data = value.encode(errors="surrogatepass")
    return b"X" + struct.pack("<I", len(data)) + data


def whole(number):
    return b"J" + struct.pack("<i", number)


def tensor(key, shape):
    """Return the pickle of a float32 tensor."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    storage = text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu")
    sizes = b"".join(b"(" + b"".join(map(whole, each)) + b"t" for each in (shape, strides))
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n((" + storage + whole(math.prod(shape)) + b"tQ"
        + whole(0) + sizes + b"\x88ccollections\nOrderedDict\n)RtR"
    )  # fmt: skip


def module(name, **fields):
    items = b"".join(text(key) + item for key, item in {"training": b"\x89", **fields}.items())
    return b"c__torch__\n" + name.encode() + b"\n)\x81}(" + items + b"ub"


def members(code=LINEAR + STEPS, root=None):
    """Return an archive's members. The code is a list of lines, so that it can be mutated."""
    root = root or module("Steps", größe=module("Linear", weight=tensor("0", (4, 4))))
    return {
        "code/__torch__.py": code.splitlines(keepends=True),
        "data.pkl": b"\x80\x02" + root + b".",
        "constants.pkl": b"\x80\x02(" + tensor("0", ()) + b"t.",
        "constants/0": struct.pack("<f", 0.5),
        "data/0": bytes(64),
    }


def as_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, item in members.items():
            lines = item if isinstance(item, list) else [item]
            parts = [x if isinstance(x, bytes) else str(x).encode(errors="replace") for x in lines]
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), b"".join(parts))
    return buffer.getvalue()
