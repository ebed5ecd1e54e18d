"""Compile `protos/NAME.proto` to `exporter/readers/NAME/schema.binpb`, for each NAME or all."""

import subprocess
import sys
import tempfile
from pathlib import Path

from exporter.readers.toolkit.schemas import SCHEMA_FILE

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"


def compiled(proto: Path) -> bytes:
    """Return the descriptor set of one schema."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, SCHEMA_FILE)
        flags = [f"--proto_path={PROTOS}", f"--descriptor_set_out={output}", proto.name]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], check=True)
        return output.read_bytes()


def shipped(proto: Path) -> Path:
    """Return where the package keeps a schema's descriptor set."""
    return ROOT / "exporter" / "readers" / proto.stem / SCHEMA_FILE


if __name__ == "__main__":
    for each in [PROTOS / f"{name}.proto" for name in sys.argv[1:]] or PROTOS.glob("*.proto"):
        shipped(each).write_bytes(compiled(each))
