"""Emits the code with which a compiled rule reports a fault, its line, or an endless loop.

A failed check writes `faults.RECORD` and returns, and each caller adds its line on the way out.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from llvmlite import binding
from llvmlite import ir as llvm
from numba.core import cgutils, lowering

from forge.envs.compiled import faults
from forge.envs.compiled.functions import is_forges

WORD = llvm.IntType(64)
_TURNS_TO_A_POLL = 2**16

# Cached code cannot hold an address, so it finds the record by a symbol.
binding.add_symbol("forge_record", faults.RECORD.ctypes.data)


class ReportingLower(lowering.Lower):
    """Turns one function's statements into LLVM's, with a way out for `require`.

    The function's attribute `sites` numbers its lines. The methods of `w` have none.
    """

    def init(self) -> None:
        super().init()
        function = self.func_ir.func_id.func
        self._sites: dict[int, int] = getattr(function, "sites", {})
        self.is_users = not is_forges(function.__code__.co_filename)
        self._exit_of = functools.cache(self._add_exit)
        # Every loop has a jump backwards.
        jumps = ((at, to) for at, one in self.blocks.items() for to in one.terminator.get_targets())
        self._loops = [self.blocks[to] for at, to in jumps if to <= at and self.is_users]

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        if any(block is one for one in self._loops):
            self.loc = block.terminator.loc
            with self.tracing():
                self._count_turn()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Add this line to the record wherever the code emitted inside passes an exception on."""
        builder = self.builder
        first, known = builder.block, len(builder.function.blocks)
        yield
        if not self._sites:
            return
        for block in (first, *builder.function.blocks[known:]):
            if isinstance(block.terminator, llvm.Ret) and not block.name.startswith("fault"):
                with builder.goto_block(block):
                    _trace(builder, WORD(self._site))

    @property
    def _site(self) -> int:
        return self._sites.get(self.loc.line, min(self._sites.values(), default=-1))

    def require(self, is_fine: Any, kind: int, value: Any = 0, limit: Any = 0) -> None:
        """Unless `is_fine`, record a fault of this kind and leave the function."""
        builder, leave = self.builder, self._exit_of(self.builder.function)
        for phi, part in zip(leave.instructions, (kind, value, limit, self._site), strict=False):
            phi.add_incoming(WORD(part) if isinstance(part, int) else part, builder.block)
        onwards = builder.append_basic_block("fine")
        builder.cbranch(is_fine, onwards, leave).set_weights([2**20, 1])
        builder.position_at_end(onwards)

    def _add_exit(self, function: llvm.Function) -> llvm.Block:
        """The block that all failed checks jump to. One for each would compile slowly."""
        builder = llvm.IRBuilder(function.append_basic_block("fault"))
        *details, site = [builder.phi(WORD) for _ in range(4)]
        for cell, value in zip((faults.KIND, faults.VALUE, faults.LIMIT), details, strict=True):
            builder.store(value, _cell(builder, cell))
        builder.store(WORD(0), _cell(builder, faults.DEPTH))
        _trace(builder, site)
        self.context.call_conv.return_user_exc(builder, RuntimeError)
        return builder.block

    def _count_turn(self) -> None:
        """Count a turn of a loop. After many, call the stopwatch, and pass on what it raises."""
        builder, python = self.builder, self.context.get_python_api(self.builder)
        is_due = builder.icmp_signed("<", add_to_record(builder, faults.FUEL, WORD(-1)), WORD(0))
        with cgutils.if_unlikely(builder, is_due):
            builder.store(WORD(_TURNS_TO_A_POLL), _cell(builder, faults.FUEL))
            poll = builder.inttoptr(builder.load(_cell(builder, faults.POLL)), python.pyobj)
            lock = python.gil_ensure()
            result = python.call_function_objargs(poll, [])
            python.decref(result)
            python.gil_release(lock)
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                self.context.call_conv.return_exc(builder)


def add_to_record(builder: Any, cell: int, amount: Any) -> Any:
    """Emit an addition to a cell of `faults.RECORD`. Gives the sum."""
    total = builder.add(builder.load(_cell(builder, cell)), amount)
    builder.store(total, _cell(builder, cell))
    return total


def _cell(builder: Any, index: int) -> Any:
    record = builder.module.globals.get("forge_record")
    if record is None:
        kind = llvm.ArrayType(WORD, len(faults.RECORD))
        record = llvm.GlobalVariable(builder.module, kind, "forge_record")
    return builder.gep(record, [WORD(0), WORD(index)])


def _trace(builder: Any, site: Any) -> None:
    """Emit a call that adds a site to the record's calls under way, unless it is negative."""
    kind = llvm.FunctionType(llvm.VoidType(), [WORD])
    function = cgutils.get_or_insert_function(builder.module, kind, "forge_trace")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        for attribute in "cold", "noinline":
            function.attributes.add(attribute)
        inner, (given,) = llvm.IRBuilder(function.append_basic_block()), function.args
        depth = inner.load(_cell(inner, faults.DEPTH))
        inner.store(given, inner.gep(_cell(inner, faults.TRACE), [depth]))
        has_room = inner.icmp_signed("<", depth, WORD(faults.DEEPEST))
        counts = inner.and_(has_room, inner.icmp_signed(">=", given, WORD(0)))
        add_to_record(inner, faults.DEPTH, inner.zext(counts, WORD))
        inner.ret_void()
    builder.call(function, [site])
