"""Each operator runs on every element type that its newest schema allows.

An example of the operator is moved to the type, with values that both types hold exactly. It must then give
what it gives in its own types, which the node cases check.
"""

import copy
import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from models import make_model, reference, run
from sardonyx import _core
from standard_cases import known_misses
from typed_examples import examples, special_example

SUPPORTED = {name for _, name in _core.registered_operators()}
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if schema.name in SUPPORTED}
TYPES = {name.lower(): number for name, number in TensorProto.DataType.items() if number}
EXAMPLES_TRIED = 3

# These pair a key type with a value type, and are tested at the end.
LOOKUPS = {"CastMap", "CategoryMapper", "DictVectorizer", "LabelEncoder", "ZipMap"}
TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "output_type", "value", "stash_type")


def numpy_type(name):
    return np.dtype(helper.tensor_dtype_to_np_dtype(TYPES[name]))


def is_integer(dtype):
    return dtype.kind == "b" or "int" in dtype.name


def encode(numbers, dtype):
    """Real numbers as elements of any type. Zero stays the type's own zero."""
    if dtype.kind == "O":
        return np.array([f"{n:g}" if n else "" for n in numbers.flat], object).reshape(numbers.shape)
    with np.errstate(all="ignore"):
        return np.asarray(numbers * (1 + 2j) if dtype.kind == "c" else numbers).astype(dtype)


def decode(array):
    if array.dtype.kind == "O":
        return np.array([float(text or 0) for text in array.flat]).reshape(array.shape)
    return np.asarray(array / (1 + 2j)).real.astype(float) if array.dtype.kind == "c" else array.astype(float)


def holds(dtype, numbers):
    """For each number, whether the type has it exactly. Strings have digits, which sort as the numbers do."""
    if dtype.kind == "O":
        return np.isin(numbers, range(1, 10))
    return decode(encode(numbers, dtype)) == numbers if dtype.kind != "c" else np.isfinite(numbers)


def common_values(array, dtype, rng):
    """The array's numbers if `dtype` has them or nearly so, or else small integers that both types have."""
    numbers = decode(array)
    rounds = not is_integer(dtype) and dtype.kind not in "Oc"
    if rounds and not is_integer(array.dtype):
        numbers = decode(encode(numbers, dtype))
    if (np.isfinite(numbers) & holds(dtype, numbers) & holds(array.dtype, numbers)).all():
        return numbers
    small = np.array([0, 1] if dtype.kind == "b" else [-2, -1, 1, 2, 3, 4], float)
    return rng.choice(small[holds(dtype, small) & holds(array.dtype, small)], array.shape)


def model_of(node, inputs):
    schema = SCHEMAS[node.op_type]
    feeds = {name: np.asarray(array) for name, array in zip(node.input, inputs, strict=True) if name}
    opset = {node.domain: schema.since_version - schema.deprecated}
    return make_model([node], feeds, [name for name in node.output if name], domains=opset), feeds


def inputs_of(example, variable):
    formal = SCHEMAS[example.node.op_type].inputs
    given = [i for i, array in enumerate(example.inputs) if array is not None]
    return [i for i in given if formal[min(i, len(formal) - 1)].type_str == variable]


def retype_inputs(example, variable, dtype):
    rng = np.random.default_rng(0)
    old, new = list(example.inputs), list(example.inputs)
    for i in inputs_of(example, variable):
        if old[i].dtype != dtype:
            numbers = common_values(old[i], dtype, rng)
            old[i], new[i] = encode(numbers, old[i].dtype), encode(numbers, dtype)
    return (example.node, old), (example.node, new)


def with_attribute(node, name, value):
    changed = copy.deepcopy(node)
    changed.ClearField("attribute")
    changed.attribute.extend(
        [a for a in node.attribute if a.name != name] + [helper.make_attribute(name, value)]
    )
    return changed


def retype_output(example, dtype):
    node, inputs = example.node, example.inputs
    name = next(name for name in TYPE_ATTRIBUTES if name in SCHEMAS[node.op_type].attributes)
    if name == "value":
        values = [numpy_helper.from_array(encode(np.ones(1), each)) for each in (np.dtype(float), dtype)]
    else:
        values = [None, helper.np_dtype_to_tensor_dtype(dtype)]
    return [(node if value is None else with_attribute(node, name, value), inputs) for value in values]


def precision(dtype):
    return 0 if is_integer(dtype) or dtype.kind == "O" else float(ml_dtypes.finfo(dtype).eps)


def assert_matches(actual, expected, dtype):
    """Elements that the actual type cannot come near are left out. Returns how many were compared."""
    assert actual.shape == expected.shape
    got, wanted = decode(actual), decode(expected)
    if is_integer(actual.dtype) and not is_integer(expected.dtype):
        wanted = np.trunc(wanted.round(4)) if actual.dtype.kind != "b" else (wanted != 0).astype(float)
    if is_integer(actual.dtype):
        compared, tolerance = holds(actual.dtype, wanted), 0
    else:
        error = max(
            1e-6,
            *map(precision, (actual.dtype, expected.dtype, dtype if dtype.itemsize > 1 else actual.dtype)),
        )
        compared = np.isfinite(wanted) & np.isfinite(decode(encode(wanted, actual.dtype)))
        tolerance = min(4 * error, 0.25) * np.abs(wanted[compared]).max(initial=0)
    np.testing.assert_allclose(got[compared], wanted[compared], rtol=0, atol=tolerance)
    return int(compared.sum())


def check(original, retyped, dtype, by_reference):
    model, feeds = model_of(*retyped)
    outputs = run(model, feeds)
    expected = reference(model, feeds) if by_reference else run(*model_of(*original))
    for output, info in zip(outputs, onnx.shape_inference.infer_shapes(model).graph.output, strict=True):
        assert info.type.tensor_type.elem_type in (0, helper.np_dtype_to_tensor_dtype(output.dtype))
    return sum(
        assert_matches(got, np.asarray(wanted), dtype) for got, wanted in zip(outputs, expected, strict=True)
    )


def is_input(schema, variable):
    return any(p.type_str == variable for p in schema.inputs)


def variants(schema, variable, dtype):
    """A few examples, each as it is and retyped."""
    usable = [example for example in examples()[schema.name] if example.name not in known_misses()]
    if dtype.kind in "Obc":
        # Scatter's reductions are not all defined for these.
        usable = [e for e in usable if all(attribute.name != "reduction" for attribute in e.node.attribute)]
    if not is_input(schema, variable):
        return [retype_output(example, dtype) for example in spread(usable)]
    # Floats come first, since an integer result would already have lost its fraction.
    for kinds in ("f", "iubV"):
        fitting = [e for e in usable if any(e.inputs[i].dtype.kind in kinds for i in inputs_of(e, variable))]
        if fitting:
            break
    return [retype_inputs(example, variable, dtype) for example in spread(fitting)]


def spread(items):
    return items[:: max(1, len(items) // EXAMPLES_TRIED)]


def element_types(constraint):
    return [name for name in TYPES if any(f"tensor({name})" in text for text in constraint.allowed_type_strs)]


def has_containers(schema):
    return any(not text.startswith("tensor") for c in schema.type_constraints for text in c.allowed_type_strs)


def choices():
    """Each operator's type variables that leave a choice, which an input or a type attribute makes."""
    for name, schema in sorted(SCHEMAS.items()):
        if name in LOOKUPS or name == "Scan" or has_containers(schema):
            continue
        for constraint in schema.type_constraints:
            variable, types = constraint.type_param_str, element_types(constraint)
            if len(types) > 1 and (is_input(schema, variable) or schema.attributes.keys() & TYPE_ATTRIBUTES):
                yield pytest.param(schema, variable, types, id=f"{name}-{variable}")


def is_defined_by_the_type(op_type, variable, dtype):
    """Where the type changes the result, onnx.reference runs the retyped model instead."""
    match op_type, variable:
        case "Attention", "U":
            return dtype.kind == "b"
        case "Resize", "T1":
            return dtype.kind in "iu"
    return op_type in {"BitShift", "BitwiseNot", "Pack", "QLinearConv", "QLinearMatMul", "QuantizeLinear"}


def check_type(schema, variable, dtype):
    if special := special_example(schema.name, variable, dtype):
        example, expected = special
        assert_equal(run(*model_of(example.node, example.inputs))[0], expected)
        return
    by_reference = is_defined_by_the_type(schema.name, variable, dtype)
    assert sum(check(*pair, dtype, by_reference) for pair in variants(schema, variable, dtype)) > 0


@pytest.mark.parametrize(("schema", "variable", "types"), list(choices()))
def test_tensor_operator(schema, variable, types):
    failures = []
    for type_name in types:
        try:
            check_type(schema, variable, numpy_type(type_name))
        except Exception as error:
            failures.append(f"{type_name}: {error!r}")
    assert not failures, "\n".join(failures)


BRANCH = "b () => ({0} r) {{ r = Identity({1}) }}"
CARRY = "body = b (int64 i, bool c, {0} v) => (bool c, {0} w) {{ w = Identity(v) }}"
AT = {"int32": "i = Constant<value = int32 {1}>()", "int64": "i = Constant<value_int = -1>()"}

# For each operator, graphs and what they return. They have the inputs x, a tensor; s, a sequence of x and
# another; and o and q, optionals that hold those. `$` is the element type.
CONTAINER_GRAPHS = {
    "Identity": [(f"y = Identity({name})", name) for name in "xsoq"],
    "Optional": [(f"y = Optional({name})", name) for name in "xs"],
    "OptionalGetElement": [(f"y = OptionalGetElement({name})", name) for name in "xsoq"],
    "OptionalHasElement": [(f"y = OptionalHasElement({name})", "true") for name in "xsoq"],
    "SequenceConstruct": [("y = SequenceConstruct(x, x)", "twice")],
    "SequenceEmpty": [
        ("e = SequenceEmpty<dtype = #>() f = SequenceInsert(e, x) y = SequenceInsert(f, x)", "twice")
    ],
    "SequenceInsert": [(f"{at} y = SequenceInsert(s, x, i)", "inserted") for at in AT.values()],
    "SequenceAt": [(f"{at} y = SequenceAt(s, i)", "last") for at in AT.values()],
    "SequenceErase": [(f"{at} y = SequenceErase(s, i)", "erased") for at in AT.values()],
    "SequenceLength": [("y = SequenceLength(s)", "two")],
    "ConcatFromSequence": [("y = ConcatFromSequence<axis = 0, new_axis = 1>(s)", "stacked")],
    "SplitToSequence": [
        (f"i = Constant<value = {name} {{1}}>() y = SplitToSequence(x, i)", "rows") for name in AT
    ],
    "SequenceMap": [
        ("y = SequenceMap<body = b ($[2, 2] v, $[2, 2] w) => ($[2, 2] r) { r = Identity(w) }>(s, x)", "twice")
    ],
}
INPUT_TYPES = {"x": "$[2, 2]", "s": "seq($[2, 2])", "o": "optional($[2, 2])", "q": "optional(seq($[2, 2]))"}
CONTAINER_GRAPHS["If"] = [
    (f"y = If<then_branch = {BRANCH.format(text, name)}, else_branch = {BRANCH.format(text, name)}>(p)", name)
    for name, text in INPUT_TYPES.items()
]
CONTAINER_GRAPHS["Loop"] = [
    (f"n = Constant<value_int = 2>() y = Loop<{CARRY.format(text)}>(n, p, {name})", name)
    for name, text in INPUT_TYPES.items()
]
CONTAINER_GRAPHS["Scan"] = [
    ("v, y = Scan<num_scan_inputs = 1, body = b ($[2, 2] a, $[2] r) => ($[2, 2] a, $[2] r) {}>(x, x)", "x")
]


def assert_equal(actual, expected):
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal(actual_item, expected_item)
    else:
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


def test_every_operator_on_containers_has_a_graph():
    assert {name for name, s in SCHEMAS.items() if has_containers(s)} - LOOKUPS <= CONTAINER_GRAPHS.keys()


@pytest.mark.parametrize("op_type", CONTAINER_GRAPHS)
def test_container_operator(op_type):
    widest = max(SCHEMAS[op_type].type_constraints, key=lambda constraint: len(constraint.allowed_type_strs))
    for type_name in element_types(widest):
        x = encode(np.array([[1.0, 0.0], [1.0, 1.0]]) + (type_name == "float8e8m0"), numpy_type(type_name))
        last = x[::-1].copy()
        feeds = {"p": np.array(True), "x": x, "s": [x, last], "o": x, "q": [x, last]}
        results = feeds | {
            "true": np.array(True),
            "two": np.array(2),
            "last": last,
            "stacked": np.stack([x, last]),
        }
        results |= {"twice": [x, x], "inserted": [x, x, last], "erased": [x], "rows": np.split(x, 2)}
        inputs = ", ".join(f"{text} {name}" for name, text in INPUT_TYPES.items())
        for body, result in CONTAINER_GRAPHS[op_type]:
            allowed = INPUT_TYPES.get(result, "").replace("$[2, 2]", f"tensor({type_name})")
            if op_type in ("Identity", "If", "Loop") and allowed not in widest.allowed_type_strs:
                continue
            text = f"g (bool p, {inputs}) => (y) {{ {body} }}".replace("$", type_name)
            model = helper.make_model(parser.parse_graph(text.replace("#", str(TYPES[type_name]))))
            assert_equal(run(model, feeds)[0], results[result])


def run_lookup(op_type, input_type, feed, **attributes):
    model = make_model(
        [helper.make_node(op_type, ["x"], ["y"], domain="ai.onnx.ml", **attributes)],
        {},
        ["y"],
        domains={"ai.onnx.ml": SCHEMAS[op_type].since_version},
    )
    model.graph.input.extend(parser.parse_graph(f"g ({input_type} x) => () {{}}").input)
    return run(model, {"x": feed})[0]


def typed(type_name, *numbers):
    return encode(np.array(numbers, float), numpy_type(type_name))


def map_types(op_type):
    texts = SCHEMAS[op_type].type_constraints[0].allowed_type_strs
    return sorted(text.removeprefix("map(").removesuffix(")").split(", ") for text in texts)


def test_label_encoder():
    for key, value in itertools.product(*map(element_types, SCHEMAS["LabelEncoder"].type_constraints)):
        tables = {
            "keys_tensor": typed(key, 1, 2),
            "values_tensor": typed(value, 5, 6),
            "default_tensor": typed(value, 9),
        }
        attributes = {name: numpy_helper.from_array(array) for name, array in tables.items()}
        assert_equal(
            run_lookup("LabelEncoder", f"{key}[3]", typed(key, 2, 3, 1), **attributes), typed(value, 6, 9, 5)
        )


@pytest.mark.parametrize(("key", "value"), [("int64", "string"), ("string", "int64")])
def test_category_mapper(key, value):
    attributes = {f"cats_{key}s": typed(key, 1, 2).tolist(), f"cats_{value}s": typed(value, 5, 6).tolist()}
    assert_equal(
        run_lookup("CategoryMapper", f"{key}[2]", typed(key, 2, 1), **attributes), typed(value, 6, 5)
    )


@pytest.mark.parametrize(("key", "value"), map_types("DictVectorizer"))
def test_dict_vectorizer(key, value):
    feed = {typed(key, 2).item(): typed(value, 7).item()}
    vocabulary = {f"{key}_vocabulary": typed(key, 1, 2).tolist()}
    assert_equal(
        run_lookup("DictVectorizer", f"map({key}, {value})", feed, **vocabulary), typed(value, 0, 7)[None]
    )


@pytest.mark.parametrize(("key", "value"), map_types("CastMap"))
@pytest.mark.parametrize("target", element_types(SCHEMAS["CastMap"].type_constraints[1]))
def test_cast_map(key, value, target):
    feed = dict(zip([4, 1], typed(value, 7, 8).tolist(), strict=True))
    y = run_lookup("CastMap", f"map({key}, {value})", feed, cast_to=f"TO_{target.upper()}")
    assert (y.dtype, decode(y).tolist()) == (numpy_type(target), [[8, 7]])


@pytest.mark.parametrize("key", ["int64", "string"])
def test_zip_map(key):
    labels = typed(key, 1, 2).tolist()
    y = run_lookup("ZipMap", "float[1, 2]", typed("float", 7, 8)[None], **{f"classlabels_{key}s": labels})
    assert y == [dict(zip(labels, [7, 8], strict=True))]
