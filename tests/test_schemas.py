import runpy

import pytest

from tests.support.needs import ROOT, require


@pytest.mark.parametrize("proto", sorted((ROOT / "protos").glob("*.proto")), ids=lambda p: p.stem)
def test_shipped_schema_is_current(proto):
    require("grpc_tools")
    script = runpy.run_path(str(ROOT / "scripts" / "compile_schemas.py"))
    assert script["shipped"](proto).read_bytes() == script["compiled"](proto), (
        f"Run: python scripts/compile_schemas.py {proto.stem}"
    )
