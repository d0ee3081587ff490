"""The deterministic policy, for programs that have no pgcore: see docs/export.md."""

from pathlib import Path

from pgcore._base.files import PathLike, atomic_write
from pgcore.model.export.c_header import c_header, default_name
from pgcore.model.export.frozen import FrozenPolicy
from pgcore.model.export.onnx_model import onnx_model


def export_policy(policy: FrozenPolicy, path: PathLike, name: str | None = None) -> None:
    """Writes ONNX or a C header, by the suffix. `name` names the graph or the function."""
    if not isinstance(name, str | None):
        raise TypeError(f"name must be text, not {name!r}")
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        content = onnx_model(policy, name or "policy")
    elif suffix == ".h":
        content = c_header(policy, default_name(Path(path).stem) if name is None else name).encode()
    else:
        raise ValueError(f"cannot export to {path}: the name must end in .onnx or .h")
    with atomic_write(path) as file:
        file.write(content)
