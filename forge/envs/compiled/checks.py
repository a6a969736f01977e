"""A numba compiler that checks each index, divisor and stored number, and knows the line.

It only adds branches before numba's own code for a statement, so results stay the same.
Numba's `boundscheck` serves the rarer indices, such as arrays. It cannot name a value.
"""

import functools
import math
import operator
from typing import Any, cast

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, compiler, compiler_machinery, ir, typed_passes
from numba.np.numpy_support import as_dtype

from forge.envs.compiled import faults
from forge.envs.compiled.reporting import WORD, ReportingLower

_WHOLE_DIVISIONS = (operator.floordiv, operator.mod, np.floor_divide, np.mod, np.fmod, np.divmod)
_DIVISIONS = (*_WHOLE_DIVISIONS, divmod, operator.truediv, np.true_divide)
_OVERFLOWS = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_GROWING = (*_OVERFLOWS, operator.truediv, operator.pow)


class _Lower(ReportingLower):
    """Turns one function's statements into LLVM's, each after its checks."""

    def init(self) -> None:
        super().init()
        statements = [one for block in self.blocks.values() for one in block.body]
        self._stored = {one.value.name for one in statements if self._whole_type(one)}
        self._stored_whole = _with_terms(self._stored, statements)

    def lower_inst(self, inst: Any) -> None:
        value = inst.value if isinstance(inst, ir.Assign) else None
        if isinstance(inst, ir.Return | ir.Del) or isinstance(value, ir.Yield):
            return super().lower_inst(inst)
        with self.tracing():
            self.context.enable_boundscheck = not self._check_index(inst)
            if whole := self._whole_type(inst):
                self._check_fit(*self._typed(inst.value), whole)
            if isinstance(value, ir.Expr):
                self._check_expression(value, inst.target.name)
            super().lower_inst(inst)

    def _typed(self, variable: Any) -> tuple[Any, Any]:
        return self.typeof(variable.name), self.loadvar(variable.name)

    def _as(self, wanted: Any, kind: Any, value: Any) -> Any:
        return self.context.cast(self.builder, value, kind, wanted)

    def _parts(self, kind: Any, value: Any) -> list[tuple[Any, Any]]:
        if isinstance(kind, types.BaseTuple):
            return list(
                zip(cast(Any, kind), cgutils.unpack_tuple(self.builder, value), strict=True)
            )
        return [(kind, value)]

    def _call(self, function: Any, result: Any, *arguments: tuple[Any, Any]) -> Any:
        kinds, values = zip(*arguments, strict=True)
        return self.context.compile_internal(self.builder, function, result(*kinds), values)

    # Indices

    def _check_index(self, inst: Any) -> bool:
        """Check the statement's index. Gives False if it has none, or one that is left to numba."""
        node = inst.value if isinstance(inst, ir.Assign) else inst
        if isinstance(node, ir.SetItem | ir.StaticSetItem):
            array = node.target
        elif isinstance(node, ir.Expr) and node.op in ("getitem", "static_getitem"):
            array = node.value
        else:
            return False
        is_written_out = not isinstance(node.index, ir.Var)
        if (index := node.index_var if is_written_out else node.index) is None:
            return False
        builder, (kind, value) = self.builder, self._typed(array)
        # Forge's own rules count from the end by no variable, and are faster for knowing it.
        may_wrap = self.is_users or is_written_out
        if isinstance(kind, types.NumpyFlatType):  # numba's does not wrap
            whole = self.context.make_helper(builder, kind, value).array
            sizes = [self.context.make_array(kind.array_type)(self.context, builder, whole).nitems]
            may_wrap = False
        elif isinstance(kind, types.Array):
            shape = self.context.make_array(kind)(self.context, builder, value).shape
            sizes = cgutils.unpack_tuple(builder, shape, kind.ndim)
        else:
            return False
        parts = self._parts(*self._typed(index))
        if not all(isinstance(part, types.Integer | types.SliceType) for part, _ in parts):
            return False
        for (part, given), size in zip(parts, sizes, strict=False):
            if isinstance(part, types.Integer):
                at = given = self._as(types.int64, part, given)
                if may_wrap and as_dtype(types.unliteral(part)).kind == "i":
                    is_negative = builder.icmp_signed("<", at, WORD(0))
                    at = builder.select(is_negative, builder.add(size, at), at)
                builder.assume(builder.icmp_signed(">=", size, WORD(0)))
                self.require(builder.icmp_unsigned("<", at, size), faults.INDEX, given, size)
        return True

    # Stored numbers

    def _whole_type(self, inst: Any) -> Any:
        """The type that a statement stores its value as, if that is an integer."""
        found = None
        if isinstance(inst, ir.SetAttr):
            found = self.fndesc.calltypes[inst].args[1]
        elif isinstance(inst, ir.SetItem | ir.StaticSetItem):
            found = self.typeof(inst.target.name)
            found = found.array_type if isinstance(found, types.NumpyFlatType) else found
            if isinstance(found, types.Record) and isinstance(inst, ir.StaticSetItem):
                name = inst.index if isinstance(inst.index, str) else [*found.fields][inst.index]
                found = found.typeof(name)
        found = found.dtype if isinstance(found, types.Array) else found
        return found if isinstance(found, types.Integer) else None

    def _check_fit(self, kind: Any, value: Any, whole: Any) -> None:
        builder, limits = self.builder, np.iinfo(as_dtype(whole))
        bits = -whole.bitwidth if whole.signed else whole.bitwidth
        if isinstance(kind, types.BaseTuple):
            for part in self._parts(kind, value):
                self._check_fit(*part, whole)
        elif isinstance(kind, types.Array | types.List):
            if isinstance(kind.dtype, types.Float) or _may_not_fit(kind.dtype, whole):
                found = self._call(_misfit_finder(whole), types.float64, (kind, value))
                self._check_fit(types.float64, found, whole)
        elif isinstance(kind, types.Float):
            floor, value = self._floor(kind, value), self._as(types.float64, kind, value)
            low, high = value.type(limits.min), value.type(limits.max + 1)
            bounds = ("==", floor), (">=", low), ("<", high)
            holds = (builder.fcmp_ordered(sign, value, bound) for sign, bound in bounds)
            is_fine = functools.reduce(builder.and_, holds)
            self.require(is_fine, faults.FLOAT, builder.bitcast(value, WORD), bits)
        elif _may_not_fit(kind, whole):
            value = self._as(types.int64, kind, value)
            kept = self._as(types.int64, whole, self._as(whole, types.int64, value))
            self.require(builder.icmp_signed("==", kept, value), faults.WHOLE, value, bits)

    # Arithmetic

    def _check_expression(self, expr: Any, result: str) -> None:
        if expr.op in ("binop", "inplace_binop"):
            operation = expr.fn if expr.op == "binop" else expr.immutable_fn
            self._check_divisor(operation, expr.lhs, expr.rhs)
            left, right = self._typed(expr.lhs), self._typed(expr.rhs)
            if not isinstance(left[0], types.Array):
                self._check_wrapping(operation, left, right, expr, result)
            elif expr.op == "inplace_binop" and operation in _GROWING:
                self._check_in_place(operation, left, right)
        elif expr.op == "unary" and expr.fn is operator.neg:
            zero = types.uint64, WORD(0)
            self._check_wrapping(operator.sub, zero, self._typed(expr.value), expr, result)
        elif expr.op == "arrayexpr":
            self._check_tree(expr.expr)
        elif expr.op == "call":
            callee = self.typeof(expr.func.name)
            key = getattr(callee, "typing_key", None)
            if len(expr.args) == 2:
                self._check_divisor(key, *expr.args)
            elif len(expr.args) == 1 and self.is_users and any(key is one for one in _ROUNDINGS):
                self._check_finite(*self._typed(expr.args[0]))
            elif key == (types.Array, "fill") and isinstance(callee.this.dtype, types.Integer):
                self._check_fit(*self._typed(expr.args[0]), callee.this.dtype)

    def _check_finite(self, kind: Any, value: Any) -> None:
        if isinstance(kind, types.Float):
            self._check_fit(types.float64, self._floor(kind, value), types.int64)

    def _floor(self, kind: Any, value: Any) -> Any:
        floor = self.builder.module.declare_intrinsic("llvm.floor", [llvm.DoubleType()])
        return self.builder.call(floor, [self._as(types.float64, kind, value)])

    def _check_in_place(self, operation: Any, array: Any, other: Any) -> None:
        if isinstance(whole := array[0].dtype, types.Integer):
            found = self._call(_misfit_finder(whole, operation), types.float64, array, other)
            self._check_fit(types.float64, found, whole)

    def _check_tree(self, node: Any) -> None:
        """Check the divisors in an expression of whole arrays: (operation, operands), nested."""
        if isinstance(node, tuple):
            operation, operands = node
            for operand in operands:
                self._check_tree(operand)
            if operation in _WHOLE_DIVISIONS and isinstance(operands[1], ir.Var):
                self._check_divisor(operation, operands[1], operands[1])

    def _check_divisor(self, operation: Any, left: Any, right: Any) -> None:
        """Refuse a zero, but not in `/` on arrays, whose infinities `np.where` may drop."""
        if not any(operation is one for one in _DIVISIONS):
            return
        kind, value = self._typed(right)
        if operation not in _WHOLE_DIVISIONS and not all(
            isinstance(self.typeof(one.name), types.Number | types.Boolean) for one in (left, right)
        ):
            return
        if isinstance(kind, types.Array):
            self.require(self._call(_has_no_zero, types.boolean, (kind, value)), faults.ZERO)
        elif isinstance(kind, types.Number | types.Boolean):
            self.require(self._as(types.boolean, kind, value), faults.ZERO)

    def _check_wrapping(
        self, operation: Any, left: Any, right: Any, expr: Any, result: str
    ) -> None:
        """Refuse a stored result beyond 64 bits, and an unsigned one below 0. A hash may wrap."""
        kind, builder = self.fndesc.calltypes[expr].return_type, self.builder
        if not self.is_users or kind not in (types.int64, types.uint64):
            return
        if not all(isinstance(one, types.Integer) for one, _ in (left, right)):
            return
        a, b = self._as(kind, *left), self._as(kind, *right)
        if kind.signed and result in self._stored_whole:
            if operation in _OVERFLOWS:
                outcome = getattr(builder, f"{_OVERFLOWS[operation]}_with_overflow")(a, b)
                self.require(builder.not_(builder.extract_value(outcome, 1)), faults.TOO_LARGE)
            elif operation is operator.pow:
                fits = self._call(_power_fits, types.boolean, (kind, a), (kind, b))
                self.require(fits, faults.TOO_LARGE)
        elif operation is operator.sub and not kind.signed and result not in self._stored:
            self.require(builder.icmp_unsigned(">=", a, b), faults.BELOW_ZERO)


def _with_terms(names: set[str], statements: list[Any]) -> set[str]:
    """Those variables, and all that they are sums, products, powers or copies of."""
    terms: dict[str, list[Any]] = {}
    for one in (one for one in statements if isinstance(one, ir.Assign)):
        value, own = one.value, terms.setdefault(one.target.name, [])
        if isinstance(value, ir.Var):
            own.append(value)
        elif getattr(value, "op", None) in ("binop", "inplace_binop"):
            operation = value.fn if value.op == "binop" else value.immutable_fn
            own += [value.lhs, value.rhs] if operation in (*_OVERFLOWS, operator.pow) else []
    found, unread = set(names), list(names)
    while unread:
        new = {term.name for term in terms.get(unread.pop(), ())} - found
        found |= new
        unread += new
    return found


def _power_fits(base: int, exponent: int) -> bool:
    return exponent < 0 or -(2.0**63) <= float(base) ** exponent < 2.0**63


def _may_not_fit(kind: Any, whole: Any) -> bool:
    """Whether a store can lose bits. One of 64 bits cannot, as generators and hashes need."""
    if not isinstance(kind, types.Integer) or whole.bitwidth == 64:
        return False
    return not np.can_cast(as_dtype(types.unliteral(kind)), as_dtype(whole))


@functools.cache
def _misfit_finder(whole: Any, operation: Any = None) -> Any:
    """A function that gives the first value that `whole` cannot hold, or else 0.

    The values are an array's, or with `operation` the results for two operands.
    """
    low, high = map(float, (np.iinfo(as_dtype(whole)).min, np.iinfo(as_dtype(whole)).max))

    def among_values(values: Any) -> float:
        for value in np.asarray(values).flat:
            if not low <= value <= high or value % 1:
                return float(value)
        return 0.0

    def among_results(left: Any, right: Any) -> float:
        for value in operation(left.astype(np.float64), right).flat:
            if not low <= value <= high or value % 1:
                return float(value)
        return 0.0

    return among_results if operation else among_values


def _has_no_zero(values: np.ndarray) -> bool:
    return bool(values.all())


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "forge_checked_lowering"
    lowering_class = _Lower


class Compiler(compiler.Compiler):
    """For `pipeline_class`. It leaves a method of an unchecked `w` as numba compiles it."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        if getattr(next(iter(self.state.args), None), "checked", True):
            self.state.targetctx = self.state.targetctx.subtarget()  # `lower_inst` changes it
            swapped = {typed_passes.NativeLowering: _Lowering}
            pipeline.passes = [(swapped.get(one, one), text) for one, text in pipeline.passes]
        return [pipeline]
