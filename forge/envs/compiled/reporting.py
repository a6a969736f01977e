"""The machine code that writes `faults.REPORT`. It finds it by a symbol, so it can be cached."""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from forge.envs.compiled import faults

WORD = ir.IntType(64)
_SYMBOL = "forge_report"
_TURNS_TO_A_POLL = 2**16

binding.add_symbol(_SYMBOL, faults.REPORT.ctypes.data)


class Exit:
    """The block by which a function leaves when any check fails. One each compiles slowly."""

    def __init__(self, context: Any, function: ir.Function) -> None:
        self.block = function.append_basic_block("fault")
        builder = ir.IRBuilder(self.block)
        self._parts = site, *details = [builder.phi(WORD) for _ in range(4)]
        for index, value in zip((faults.KIND, faults.VALUE, faults.LIMIT), details, strict=True):
            builder.store(value, _cell(builder, index))
        builder.store(WORD(0), _cell(builder, faults.DEPTH))
        trace(builder, site)
        context.call_conv.return_user_exc(builder, RuntimeError)

    def unless(self, builder: Any, is_fine: Any, *parts: Any) -> None:
        """`parts` are the site, the fault's kind, its value and its limit."""
        for phi, part in zip(self._parts, parts, strict=True):
            phi.add_incoming(WORD(part) if isinstance(part, int) else part, builder.block)
        onwards = builder.append_basic_block("fine")
        builder.cbranch(is_fine, onwards, self.block).set_weights([2**20, 1])
        builder.position_at_end(onwards)


def trace(builder: Any, site: Any) -> None:
    """Add a site to the calls under way, unless it is negative."""
    kind = ir.FunctionType(ir.VoidType(), [WORD])
    function = cgutils.get_or_insert_function(builder.module, kind, "forge_trace")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        for attribute in "cold", "noinline":
            function.attributes.add(attribute)
        inner, (given,) = ir.IRBuilder(function.append_basic_block()), function.args
        depth = inner.load(_cell(inner, faults.DEPTH))
        inner.store(given, inner.gep(_cell(inner, faults.TRACE), [depth]))
        has_room = inner.icmp_signed("<", depth, WORD(faults.DEEPEST))
        counts = inner.and_(has_room, inner.icmp_signed(">=", given, WORD(0)))
        _add(inner, faults.DEPTH, inner.zext(counts, WORD))
        inner.ret_void()
    builder.call(function, [site])


def count_visit(builder: Any) -> None:
    """Tell the stopwatch that another world has its turn."""
    _add(builder, faults.VISITS, WORD(1))


def count_turn(context: Any, builder: Any) -> None:
    """Count a turn of a loop. After many, call the stopwatch, and pass on what it raises."""
    is_due = builder.icmp_signed("<", _add(builder, faults.FUEL, WORD(-1)), WORD(0))
    with cgutils.if_unlikely(builder, is_due):
        builder.store(WORD(_TURNS_TO_A_POLL), _cell(builder, faults.FUEL))
        python = context.get_python_api(builder)
        poll = builder.inttoptr(builder.load(_cell(builder, faults.POLL)), python.pyobj)
        lock = python.gil_ensure()
        result = python.call_function_objargs(poll, [])
        python.decref(result)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)


def _add(builder: Any, index: int, amount: Any) -> Any:
    cell = _cell(builder, index)
    builder.store(total := builder.add(builder.load(cell), amount), cell)
    return total


def _cell(builder: Any, index: int) -> Any:
    report = builder.module.globals.get(_SYMBOL)
    if report is None:
        report = ir.GlobalVariable(builder.module, ir.ArrayType(WORD, len(faults.REPORT)), _SYMBOL)
    return builder.gep(report, [WORD(0), WORD(index)])
