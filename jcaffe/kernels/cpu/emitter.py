"""Emits LLVM's text from Python's operators and statements. It knows no operation.

A `Value` stands for something that is computed when the kernel runs. `for i in code.range(n)` and `with code.when(c)`
emit a loop and a branch, so their Python bodies run once. A loop over a Python `range` is unrolled.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from jcaffe.kernels.cpu.processor import Processor


class Type(NamedTuple):
    """A scalar type of LLVM's or, with `lanes`, a vector of them."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """Gives the type as the names of LLVM's intrinsics spell it."""
        element = {"float": "f32", "double": "f64"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element


BOOL, INT32, INT, FLOAT, DOUBLE, POINTER, VOID = map(Type, ("i1", "i32", "i64", "float", "double", "ptr", "void"))
BYTE = Type("i8")


def _arithmetic(integer: str, real: str = "", swapped: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = self.code.matched(*((other, self) if swapped else (self, other)))
        operation = f"{real} contract" if left.type.is_float else integer  # `contract` allows a fused multiply-add
        return self.code.emit(left.type, f"{operation} {left}, {right.name}")

    return apply


def _comparison(integer: str, real: str = "") -> Callable[[Value, Any], Value]:
    def compare(self: Value, other: Any) -> Value:
        left, right = self.code.matched(self, other)
        operation = f"fcmp {real}" if left.type.is_float else f"icmp {integer}"
        return self.code.emit(Type("i1", left.type.lanes), f"{operation} {left}, {right.name}")

    return compare


class Value:
    """A number or a vector of them. A scalar that meets a vector is broadcast. Any comparison with NaN is false."""

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("This value is not known until the kernel runs. Use code.when or code.select.")

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")  # of numbers that are not negative
    __and__, __or__, __xor__, __rshift__ = map(_arithmetic, ("and", "or", "xor", "lshr"))
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    equals = _comparison("eq", "oeq")
    within = _comparison("ult")  # 0 <= self < other

    def __invert__(self) -> Value:
        return self ^ -1

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def at_least(self, other: Any) -> Value:
        """Returns the larger of the two. A NaN in `self` stays."""
        return self.code.select(self < other, other, self)

    def at_most(self, other: Any) -> Value:
        """Returns the smaller of the two. A NaN in `self` stays."""
        return self.code.select(self > other, other, self)

    def to(self, scalar: Type) -> Value:
        """Converts each lane. A float is rounded toward zero, and a truth value becomes 0 or 1."""
        source, wanted = self.type, Type(scalar.element, self.type.lanes)
        if source.is_float != wanted.is_float:
            how = "fptosi" if source.is_float else "sitofp"
        elif source.is_float:
            how = "fpext" if scalar == DOUBLE else "fptrunc"
        else:
            how = "zext" if source.element == "i1" else "sext" if scalar == INT else "trunc"
        return self if source == wanted else self.code.emit(wanted, f"{how} {self} to {wanted}")

    def zero_extended(self, scalar: Type) -> Value:
        """Widens each lane as an unsigned integer."""
        wanted = Type(scalar.element, self.type.lanes)
        return self.code.emit(wanted, f"zext {self} to {wanted}")

    def sqrt(self) -> Value:
        return self.code.call(f"llvm.sqrt.{self.type.suffix}", self.type, self)

    def sum(self) -> Value:
        """Adds up the lanes, pairwise."""
        if (half := self.type.lanes // 2) == 0:
            return self.code.emit(Type(self.type.element), f"extractelement {self}, i32 0")
        return (self.shuffled(self, range(half)) + self.shuffled(self, range(half, 2 * half))).sum()

    def any(self) -> Value:
        return self.code.call(f"llvm.vector.reduce.or.{self.type.suffix}", BOOL, self)

    def shuffled(self, other: Value, lanes: Sequence[int]) -> Value:
        """Returns the given lanes of `self` followed by `other`."""
        indices = self.code.vector(lanes, INT32)
        return self.code.emit(Type(self.type.element, len(lanes)), f"shufflevector {self}, {other}, {indices}")

    def pointer(self, to: Type = FLOAT) -> Pointer:
        """Takes an integer for an address."""
        return Pointer(self.code.emit(POINTER, f"inttoptr {self} to ptr"), to)


class Pointer(Value):
    """The address of an array. Offsets count its elements, and `pointer[i]` is one of them."""

    def __init__(self, value: Value, to: Type) -> None:
        super().__init__(value.code, POINTER, value.name)
        self.element = to

    def __add__(self, offset: Any) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        moved = self.code.emit(POINTER, f"getelementptr {self.element}, {self}, {self.code.value(offset)}")
        return Pointer(moved, self.element)

    def __getitem__(self, index: Any) -> Value:
        return self.code.emit(self.element, f"load {self.element}, {self + index}, align 4")

    def __setitem__(self, index: Any, value: Any) -> None:
        """Stores a scalar or a whole vector."""
        self.code.do(f"store {self.code.value(value, self.element)}, {self + index}, align 4")

    def of(self, element: Type) -> Pointer:
        return Pointer(self, element)

    @property
    def address(self) -> Value:
        return self.code.emit(INT, f"ptrtoint {self} to i64")

    @property
    def exists(self) -> Value:
        return self.code.emit(BOOL, f"icmp ne {self}, null")

    def load(self, index: Any = 0, count: Value | None = None, lanes: int | None = None) -> Value:
        """Loads a vector. With `count` only so many lanes are read, and the others are zeros."""
        code, at = self.code, self + index
        type = Type(self.element.element, lanes or code.lanes)
        if count is None:
            return code.emit(type, f"load {type}, {at}, align 4")

        def masked() -> Value:
            arguments = at, code.value(4, INT32), code.mask(count), code.value(0, type)
            return code.call(f"llvm.masked.load.{type.suffix}.p0", type, *arguments)

        return masked() if code.processor.loads_masked else code.either(count < code.lanes, masked, at.load)

    def store(self, vector: Value, index: Any = 0, count: Value | None = None) -> None:
        """Stores a vector. With `count` only so many lanes are written."""
        code, at = self.code, self + index
        if count is None:
            at[0] = vector
        elif code.processor.stores_masked:
            arguments = vector, at, code.value(4, INT32), code.mask(count)
            code.call(f"llvm.masked.store.{vector.type.suffix}.p0", VOID, *arguments)
        else:
            code.either(count < code.lanes, lambda: at.copy_part(code.spill([vector]), count), lambda: at.store(vector))

    def load_unaligned(self, index: Any, lanes: int) -> Value:
        """Loads a vector from any byte address, or a scalar if `lanes` is 0."""
        type = Type(self.element.element, lanes)
        return self.code.emit(type, f"load {type}, {self + index}, align 1")

    def store_unaligned(self, value: Value, index: Any) -> None:
        """Stores a scalar or a vector at any byte address."""
        self.code.do(f"store {value}, {self + index}, align 1")

    def copy_part(self, source: Pointer, count: Value) -> None:
        """Copies fewer floats than a vector has, as two pieces that overlap. That beats AVX2's masked store."""
        for size in (self.code.lanes >> shift for shift in range(1, self.code.lanes.bit_length())):
            with self.code.when((count - size).within(size)):
                for start in 0, count - size:
                    self.store(source.load(start, lanes=size), start)

    def fill(self, length: Value, number: float) -> None:
        """Sets `length` floats, which are a whole number of vectors."""
        for index in self.code.range(0, length, self.code.lanes):
            self[index] = self.code.value(number, self.code.floats)

    def gather(self, indices: Value) -> Value:
        """Loads the elements at a vector of indices, one by one. That is quicker than most processors' gather."""
        code, stored = self.code, self.code.stack(Type(indices.type.element), indices.type.lanes)
        stored[0], result = indices, code.value(0, Type(self.element.element, indices.type.lanes))
        for lane in range(indices.type.lanes):
            result = code.emit(result.type, f"insertelement {result}, {self[stored[lane]]}, i32 {lane}")
        return result

    def prefetch(self) -> None:
        """Asks for this address in the second-level cache. It need not be a valid one."""
        self.code.call("llvm.prefetch.p0", VOID, self, *(self.code.value(n, INT32) for n in (0, 2, 1)))

    def add_atomically(self, amount: Any) -> Value:
        """Adds to the first element, and returns what it held before."""
        return self.code.emit(self.element, f"atomicrmw add {self}, {self.code.value(amount)} acq_rel")

    def replace_atomically(self, old: Any, new: Any) -> Value:
        """Sets the first element to `new` if it holds `old`, and returns whether it did."""
        pair = self.code.emit(VOID, f"cmpxchg {self}, {self.code.value(old)}, {self.code.value(new)} acq_rel acquire")
        return self.code.emit(BOOL, f"extractvalue {{{self.element}, i1}} {pair.name}, 1")

    def load_atomically(self) -> Value:
        return self.code.emit(self.element, f"load atomic {self.element}, {self} acquire, align 8")


class Variable:
    """Holds a value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, code: Code, initial: Value) -> None:
        self._slot = code.stack(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._slot[0]

    @value.setter
    def value(self, value: Any) -> None:
        self._slot[0] = value


class Code:
    """The text of one LLVM module."""

    def __init__(self, processor: Processor) -> None:
        self.processor, self.lanes, self.floats = processor, processor.lanes, Type("float", processor.lanes)
        self._functions: dict[str, str] = {}  # declarations and definitions, by name
        self._lines: list[str] = []
        self._slots: list[str] = []
        self._numbers = itertools.count()

    def __str__(self) -> str:
        return "\n".join(self._functions.values())

    @contextmanager
    def function(self, name: str, result: Type, *types: Type, exported: bool = True) -> Iterator[list[Any]]:
        """Defines a function, and yields its arguments. One that returns a value must end with `give`."""
        values = [Value(self, type, f"%argument{i}") for i, type in enumerate(types)]
        outer, self._lines, self._slots = (self._lines, self._slots), [], []
        yield [Pointer(value, FLOAT) if value.type == POINTER else value for value in values]
        head = f"define {'' if exported else 'internal '}{result} @{name}({', '.join(map(str, values))}) nounwind {{"
        self._functions[name] = "\n".join(
            [head, *self._slots, *self._lines, "ret void" if result == VOID else "unreachable", "}"]
        )
        self._lines, self._slots = outer

    def give(self, result: Value) -> None:
        """Returns from the function."""
        self.do(f"ret {result}\n{self._label()}:")

    def call(self, function: str | Value, result: Type, *arguments: Any) -> Value:
        """Calls a function by its name, which may be that of another module's or of the C library's, or by address."""
        values = list(map(self.value, arguments))
        callee = self.declare(function, result, *(x.type for x in values)) if isinstance(function, str) else function
        text = f"call {result} {callee.name}({', '.join(map(str, values))})"
        if result == VOID:
            self.do(text)
            return Value(self, VOID, "")
        return self.emit(result, text)

    def declare(self, name: str, result: Type, *types: Type) -> Pointer:
        """Returns the address of a function."""
        self._functions.setdefault(name, f"declare {result} @{name}({', '.join(map(str, types))})")
        return Pointer(Value(self, POINTER, f"@{name}"), FLOAT)

    def text(self, text: str) -> Pointer:
        """Returns the address of a C string of plain ASCII."""
        name = self._label()
        self._functions[name] = f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        return Pointer(Value(self, POINTER, f"@{name}"), FLOAT)

    def shared(self, name: str, words: int) -> Pointer:
        """Returns the address of an array that starts as zeros, and that all calls and threads share."""
        self._functions[name] = f"@{name} = internal global [{words} x i64] zeroinitializer, align 128"
        return Pointer(Value(self, POINTER, f"@{name}"), INT)

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> Value:
        self.do(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return Value(self, type, name)

    def value(self, x: Any, type: Type | None = None) -> Value:
        """Makes a constant of a Python number, and the null pointer of None. A `Value` is returned as it is."""
        if isinstance(x, Value):
            return x
        if x is None:
            return Pointer(Value(self, POINTER, "null"), FLOAT)
        type = type or (FLOAT if isinstance(x, float) else INT)
        if type.element == "float":
            (x,) = struct.unpack("f", struct.pack("f", x))
        name = f"0x{struct.pack('>d', x).hex()}" if type.is_float else str(int(x))
        return Value(self, type, f"splat ({type.element} {name})" if type.lanes else name)

    def vector(self, numbers: Sequence[int], scalar: Type) -> Value:
        """Makes a constant vector of integers."""
        return Value(self, Type(scalar.element, len(numbers)), f"<{', '.join(f'{scalar} {n}' for n in numbers)}>")

    def assembled(self, scalars: Sequence[Value]) -> Value:
        """Makes a vector of scalars of one type."""
        result = self.value(0, Type(scalars[0].type.element, len(scalars)))
        for lane, scalar in enumerate(scalars):
            result = self.emit(result.type, f"insertelement {result}, {scalar}, i32 {lane}")
        return result

    def broadcast(self, x: Any, lanes: int | None = None) -> Value:
        """Repeats a scalar in every lane."""
        x, lanes = self.value(x), lanes or self.lanes
        if x.type.lanes:
            return x
        one = self.emit(Type(x.type.element, 1), f"insertelement <1 x {x.type}> poison, {x}, i32 0")
        return one.shuffled(one, [0] * lanes)

    def matched(self, left: Any, right: Any) -> list[Value]:
        """Gives two operands one type. At least one must be a `Value`, unless both are integers."""
        like = next((x.type for x in (left, right) if isinstance(x, Value)), None)
        values = [self.value(x, like) for x in (left, right)]
        lanes = max(x.type.lanes for x in values)
        return [self.broadcast(x, lanes) for x in values] if lanes else values

    def mask(self, count: Value) -> Value:
        """Returns a vector that is true in its first `count` lanes."""
        return self.vector(range(self.lanes), INT32) < count.at_most(self.lanes).to(INT32)

    def select(self, condition: Value, chosen: Any, other: Any) -> Any:
        left, right = self.matched(chosen, other)
        if condition.type.lanes:
            left, right = (self.broadcast(x, condition.type.lanes) for x in (left, right))
        result = self.emit(left.type, f"select {condition}, {left}, {right}")
        return Pointer(result, left.element) if isinstance(left, Pointer) else result

    def stack(self, type: Type, count: int = 1) -> Pointer:
        """Returns a small array that lasts until the function returns."""
        self._slots.append(f"{(name := f'%v{next(self._numbers)}')} = alloca {type}, i32 {count}, align 64")
        return Pointer(Value(self, POINTER, name), type)

    def spill(self, values: Sequence[Value]) -> Pointer:
        """Stores values of one type on the stack, and returns a pointer to their first element."""
        memory = self.stack(values[0].type, len(values))
        for index, value in enumerate(values):
            memory[index] = value
        return memory.of(Type(values[0].type.element))

    def variable(self, initial: Any) -> Variable:
        return Variable(self, self.value(initial))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, end = self._label(), self._label()
        self.do(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.do(f"br label %{end}\n{end}:")

    def either(self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Runs one of two functions, and returns its result, if it has one."""
        first, second, end, result = self._label(), self._label(), self._label(), None
        self.do(f"br {condition}, label %{first}, label %{second}")
        for label, function in ((first, then), (second, otherwise)):
            self.do(f"{label}:")
            if (value := function()) is not None:
                result = result or self.variable(value)
                result.value = value
            self.do(f"br label %{end}")
        self.do(f"{end}:")
        return result and result.value

    @contextmanager
    def loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Repeats its body for as long as the condition holds."""
        head = self._label()
        self.do(f"br label %{head}\n{head}:")
        with self.when(condition()):
            yield
            self.do(f"br label %{head}\n{self._label()}:")

    def range(self, *bounds: Any) -> Iterator[Value]:
        """Emits a loop with the arguments of Python's `range`, and yields its index."""
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        index = self.variable(start)
        with self.loop(lambda: index.value < stop):
            yield (current := index.value)
            index.value = current + step

    def vectors(self, length: Value) -> Iterator[tuple[Value, Value | None]]:
        """Loops over `length` elements a vector at a time. Yields the index, and the count for `load` and `store`."""
        whole = length & -self.lanes
        for index in self.range(0, whole, self.lanes):
            yield index, None
        with self.when(whole < length):
            yield whole, length - whole

    def overlapping_vectors(self, length: Value, lanes: int) -> Iterator[Value]:
        """Loops over at least `lanes` elements in whole vectors, of which the last may overlap the one before."""
        yield from self.range(0, last := length - lanes, lanes)
        yield last

    def _label(self) -> str:
        return f"l{next(self._numbers)}"
