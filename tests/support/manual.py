"""Runs the examples on a page of the manual, in this process and in one folder.

| Block | Is |
|---|---|
| `python` | Run. A `text` block right after it shows what it prints. |
| `console` | Run. Each `$ tbexport` line is followed by what it prints. |
| `sh` | Run, where a line starts with `tbexport` and does not serve until it is interrupted |
| Any other, such as `py` and `bash` | Not run |

In what is printed, `...` stands for any text.
"""

import io
import logging
import re
import shlex
import shutil
import warnings
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from examples.resnet import resnet
from exporter import ExportWarning
from exporter.cli import main
from tests.support.needs import ROOT, require, shared

README = ROOT / "README.md"
PAGES = [README, *sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")} - {README})]

_CORPUS = [
    "caffe/googlenet.prototxt",
    "cntk/residual.model",
    "coreml/pose_hourglass.mlmodel",
    "darknet/yolov3.cfg",
    "executorch/keyword_spotting.pte",
    "ge/hiai_resnet20_quant.om",
    "mindir/lenet.mindir",
    "mxnet/resnet18_v1-symbol.json",
    "ncnn/squeezenet_v1.1.param",
    "openvino/age_gender.xml",
    "ort/mnist.ort",
    "paddle/resnet_tiny.pdmodel",
    "tensorrt/resnet_fp32.graph.json",
    "tfjs/basic_pitch",
    "tflite/person_detect_int8.tflite",
    "torchscript/silero_vad.jit",
]
_REAL_MODELS = {Path(path).name: f"corpus/{path}" for path in _CORPUS}
_REAL_MODELS["bert_small_h100.json.gz"] = "traces/bert_small_h100.json.gz"

_BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<printed>.*?)^```\n)?"
    r"|^```(?P<shell>sh|console)\n(?P<lines>.*?)^```\n",
    re.M | re.S,
)
_COMMAND = re.compile(r"^\$ (?P<command>.*)\n(?P<printed>(?:(?!\$ |```).*\n)*)", re.M)
_SERVES = re.compile(r"--serve|^tbexport (show |\S*[./:])")


def has_examples(page):
    return bool(_BLOCK.search(page.read_text(encoding="utf-8")))


def with_real_output(page, folder):
    """Return a page's text, with the real output in the place of any that it shows wrongly."""
    (folder / "model.onnx").write_bytes(resnet().SerializeToString())
    shutil.copytree(ROOT / "examples", folder / "examples")
    names = {"__name__": "example"}

    def run(block):
        if block["code"]:
            return _showing(block, _run_python(block["code"], names))
        if block["shell"] == "console":
            return _COMMAND.sub(lambda use: _showing(use, _run_command(use["command"])), block[0])
        for line in block["lines"].splitlines():
            if line.startswith("tbexport ") and not _SERVES.search(line):
                _run_command(line)
        return block[0]

    with chdir(folder), warnings.catch_warnings(), ExitStack() as undo:
        logging.disable(logging.WARNING)  # Libraries log as they are imported.
        undo.callback(logging.disable, logging.NOTSET)
        warnings.simplefilter("always", ExportWarning)
        warnings.showwarning = _print_our_warning
        return _BLOCK.sub(run, page.read_text(encoding="utf-8"))


def _showing(example, printed):
    shown = example["printed"]
    printed = re.sub(r" +$", "", printed, flags=re.M)
    if shown is None or re.fullmatch(_pattern(shown), printed, re.S):
        return example[0]
    start, end = (at - example.start() for at in example.span("printed"))
    return example[0][:start] + printed + example[0][end:]


def _pattern(shown):
    return ".*".join(map(re.escape, shown.split("...")))


def _print_our_warning(message, category, *_):
    if issubclass(category, ExportWarning):
        print(f"{category.__name__}: {message}")


def _run_python(code, names):
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.M):
        require(module)
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, str(Path("example.py").absolute()), "exec"), names)
    return printed.getvalue()


def _run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "tbexport", line
    for name in _REAL_MODELS.keys() & arguments:
        if not Path(name).exists():
            Path(name).symlink_to(shared(_REAL_MODELS[name]))
    if "examples/transformer.py" in line:
        require("torch")
    status = None
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        try:
            main(arguments)
        except SystemExit as end:
            status = end.code
    assert status in (0, 1), f"{line}\n{printed.getvalue()}"  # With 1, the answer is no.
    return printed.getvalue()
