"""The formats .pt2 and .onnx: each turns a graph into a file's bytes, and loads those again."""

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
Writer = Callable[[Graph, Table, str], tuple[bytes, Runner]]
"""From a graph, example inputs and notes to a file's bytes, and the file as loaded from those."""

_NOTES = "forge.json"
_OPSET = 18


def writer_of(path: Path) -> Writer:
    """The writer that the file's suffix asks for. A missing extra is refused here."""
    if path.suffix.lower() == ".pt2":
        return _write_pt2
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The file's name must end in .onnx or .pt2, and it is '{path}'.")
    # Otherwise onnxruntime reports to its makers. It reads this when it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    require("onnxruntime", "onnx")
    require("onnxscript", "onnx")
    return _write_onnx


def _write_pt2(graph: Graph, example: Table, notes: str) -> tuple[bytes, Runner]:
    program, file = _record(graph, example), io.BytesIO()
    with _refusing(graph, "torch cannot save it and load it again"):
        # With its example inputs, without which torch insists on the order of a dict's keys.
        torch.export.save(program, file, extra_files={_NOTES: notes})
        module = torch.export.load(io.BytesIO(file.getvalue())).module()

    @_refusing(graph, "its file does not run")
    def run(inputs: Table) -> Table:
        outputs = module({name: torch.from_numpy(one) for name, one in inputs.items()})
        return {name: tensor.detach().numpy() for name, tensor in outputs.items()}

    return file.getvalue(), run


def _write_onnx(graph: Graph, example: Table, notes: str) -> tuple[bytes, Runner]:
    import onnxruntime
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
        data = converted.model_proto.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    why = "onnxruntime cannot run it, though a .pt2 file may"
    with _refusing(graph, why):
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])

    @_refusing(graph, why)
    def run(inputs: Table) -> Table:
        return dict(zip(graph.outputs, session.run(graph.outputs, inputs), strict=True))

    return data, run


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
    """Turn any error into a refusal, and silence the exporters, which print whole graphs."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    except Exception as error:
        raise UsageError(
            f"{type(graph.policy).__name__} cannot be exported: {why}.\n  {_cause(error)}"
        ) from error
    finally:
        logging.disable(level)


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
