"""Records a graph, and turns it into a file's bytes and back."""

import contextlib
import io
import logging
import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.export import ExportedProgram

import forge
from forge.errors import UsageError, require
from forge.play.export.graph import Graph
from forge.spaces import Table

Runner = Callable[[Table], Table]
"""A loaded file: from its inputs to its outputs, by name."""

_NOTES = "forge.json"
_OPSET = 18


class Pt2:
    """torch.export's own archive."""

    def write(self, graph: Graph, example: Table, notes: str) -> bytes:
        program, file = _record(graph, example), io.BytesIO()
        with _refusing(graph, "torch cannot save it"):
            # With its example inputs, without which torch insists on the order of a dict's keys.
            torch.export.save(program, file, extra_files={_NOTES: notes})
        return file.getvalue()

    def open(self, data: bytes, graph: Graph) -> Runner:
        with _refusing(graph, "torch cannot load its file"):
            module = torch.export.load(io.BytesIO(data)).module()

        def run(inputs: Table) -> Table:
            with _refusing(graph, "its file does not run"):
                outputs = module({name: torch.from_numpy(one) for name, one in inputs.items()})
            return {name: tensor.detach().numpy() for name, tensor in outputs.items()}

        return run


class Onnx:
    """Checked with onnxruntime on the CPU."""

    def __init__(self) -> None:
        # Otherwise onnxruntime reports to its makers. It reads this when it starts.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._runtime = require("onnxruntime", "onnx")
        require("onnxscript", "onnx")

    def write(self, graph: Graph, example: Table, notes: str) -> bytes:
        from onnx_ir.passes import common

        program = _record(graph, example)
        with _refusing(graph, "ONNX cannot express it, though a .pt2 file may"):
            converted = torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False)
            assert converted is not None
            model = converted.model
            common.ClearMetadataAndDocStringPass()(model)  # it holds this machine's paths
            ends = [*model.graph.inputs, *model.graph.outputs]
            for value, name in zip(ends, [*example, *graph.outputs], strict=True):
                value.name, value.shape = name, value.shape.copy()
                value.shape[0] = "batch"
            common.NameFixPass()(model)  # an inner value may have had one of those names
            model.metadata_props[_NOTES] = notes
            return converted.model_proto.SerializeToString()

    def open(self, data: bytes, graph: Graph) -> Runner:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        why = "onnxruntime cannot run it, though a .pt2 file may"
        with _refusing(graph, why):
            session = self._runtime.InferenceSession(data, options, ["CPUExecutionProvider"])

        def run(inputs: Table) -> Table:
            with _refusing(graph, why):
                return dict(zip(graph.outputs, session.run(graph.outputs, inputs), strict=True))

        return run


def format_of(path: Path) -> Onnx | Pt2:
    kinds: dict[str, type[Onnx | Pt2]] = {".onnx": Onnx, ".pt2": Pt2}
    if path.suffix.lower() not in kinds:
        raise UsageError(f"The file's name must end in .onnx or .pt2, and it is '{path}'.")
    return kinds[path.suffix.lower()]()


def _record(graph: Graph, example: Table) -> ExportedProgram:
    tensors = {name: torch.from_numpy(array) for name, array in example.items()}
    batch = torch.export.Dim("batch", min=1)
    why = (
        "torch.export cannot record it for any batch size. Its forward must use only torch, write "
        "x.shape[0] for len(x), and have no `if` or loop that depends on its inputs"
    )
    with _refusing(graph, why), torch.no_grad():
        shapes = ({name: {0: batch} for name in tensors},)
        program = torch.export.export(graph, (tensors,), dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    return program


@contextlib.contextmanager
def _refusing(graph: Graph, why: str) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except Exception as error:
        raise UsageError(
            f"{type(graph.policy).__name__} cannot be exported: {why}.\n  {_cause(error)}"
        ) from error


def _cause(error: BaseException) -> str:
    """The first line of the innermost error, and the last line of the user's code before it."""
    while error.__cause__ is not None:
        error = error.__cause__
    libraries = *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *forge.__path__
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, libraries))
    ]
    where = f"\n  at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:300]}{where}"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about their own workings, and print whole graphs when they fail."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
