"""The ai.onnx.ml operators other than trees."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from models import assert_same, ints, load, make_model, node_model, normal, run
from peer import run_peer

ML = "ai.onnx.ml"
NAN = float("nan")


def ml(op_type, *inputs, version=4, **attributes):
    model, feeds = node_model(op_type, inputs, dynamic=True, domain=ML, domains={ML: version}, **attributes)
    return run(model, feeds)


def floats(values):
    return np.array(values, np.float32)


def strings(values):
    return np.array(values, object)


def on_map(op_type, mapping, key_type, value_type, **attributes):
    model = make_model([helper.make_node(op_type, ["x"], ["y"], domain=ML, **attributes)], {}, ["y"])
    kind = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(value_type, []))
    model.graph.input.append(helper.make_value_info("x", kind))
    return run(model, {"x": mapping})


def test_array_feature_extractor():
    assert_same(ml("ArrayFeatureExtractor", strings(["a", "b", "c"]), ints(2, 0)), [strings([["c", "a"]])])
    x = normal(0, 2, 3, 4)
    assert_same(ml("ArrayFeatureExtractor", x, ints(3, 3, 1).reshape(3, 1)), [x[..., [3, 3, 1]]])
    for index in (-1, 4):
        with pytest.raises(Exception, match=f"index {index} is outside"):
            ml("ArrayFeatureExtractor", x, ints(index))


def test_feature_vectorizer_cuts_and_pads_each_input():
    a, b = ints(1, 2, 3, 4, 5, 6).reshape(2, 3), ints(7, 8).reshape(2, 1)
    assert_same(ml("FeatureVectorizer", a, b, inputdimensions=[2, 2]), [floats([[1, 2, 7, 0], [4, 5, 8, 0]])])
    with pytest.raises(Exception, match="input 1 has 1 rows"):
        ml("FeatureVectorizer", a, b[:1], inputdimensions=[3, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_rescaling_takes_every_type(dtype):
    x = np.array([[3, -4], [0, 0]], dtype)
    assert_same(ml("Binarizer", x, threshold=0.0), [np.array([[1, 0], [0, 0]], dtype)])
    assert_same(ml("Scaler", x, offset=[1.0], scale=[0.5, 2.0]), [floats([[1, -10], [-0.5, -2]])])
    for norm, divisor in [("MAX", 3), ("L1", 7), ("L2", 5)]:
        assert_same(ml("Normalizer", x, norm=norm), [floats(x / divisor)])
    assert_same(ml("Normalizer", x[:0], norm="L2"), [floats(x[:0])])


def test_imputer():
    x = floats([[NAN, 1], [0, NAN]])
    result = ml("Imputer", x, imputed_value_floats=[5.0, 6.0], replaced_value_float=NAN)
    assert_same(result, [floats([[5, 1], [0, 6]])])
    result = ml("Imputer", ints(2**62, 2**62 + 1), imputed_value_int64s=[7], replaced_value_int64=2**62)
    assert_same(result, [ints(7, 2**62 + 1)])
    with pytest.raises(Exception, match="2 features, but 3 imputed values"):
        ml("Imputer", x, imputed_value_floats=[1.0, 2.0, 3.0])


def test_categories_map_both_ways():
    mapper = {"cats_strings": ["a", "b"], "cats_int64s": [5, 9], "default_string": "?"}
    assert_same(ml("CategoryMapper", strings(["b", "z"]), **mapper), [ints(9, -1)])
    assert_same(ml("CategoryMapper", ints(5, 6), **mapper), [strings(["a", "?"])])
    classes = {"classes_strings": ["a", "b"], "version": 1}
    assert_same(ml("LabelEncoder", strings(["b", "z"]), **classes), [ints(1, -1)])
    assert_same(ml("LabelEncoder", ints(0, 2), **classes), [strings(["a", "_Unused"])])


def test_label_encoder_keys():
    keys = {"keys_floats": [NAN, 0.0, 1.0, 1.0], "values_int64s": [1, 2, 3, 4]}
    assert_same(ml("LabelEncoder", floats([-NAN, -0.0, 1, 2]), **keys), [ints(1, 2, 4, -1)])
    shorts = numpy_helper.from_array(np.array([3, 4], np.int16))
    result = ml("LabelEncoder", np.int16(5), keys_tensor=shorts, values_tensor=shorts)
    assert_same(result, [np.int16(-1)])
    with pytest.raises(Exception, match="2 keys, but 1 values"):
        ml("LabelEncoder", ints(1), keys_int64s=[1, 2], values_floats=[1.0])
    with pytest.raises(Exception, match="int64 elements cannot be looked up among str keys"):
        ml("LabelEncoder", ints(1), keys_strings=["a"], values_floats=[1.0])


def test_one_hot_encoder():
    x = floats([4.5, 0, NAN, 1e30])
    assert_same(ml("OneHotEncoder", x, cats_int64s=[0, 4]), [floats([[0, 1], [1, 0], [0, 0], [0, 0]])])
    with pytest.raises(Exception, match="element 1 is not one of the categories"):
        ml("OneHotEncoder", strings(["a", "b"]), cats_strings=["a"], zeros=0)


def test_zip_map():
    x = floats([[1, 2], [3, 4]])
    assert ml("ZipMap", x, classlabels_strings=["b", "a"]) == [[{"b": 1, "a": 2}, {"b": 3, "a": 4}]]
    assert ml("ZipMap", x[0], classlabels_int64s=[7, 3]) == [[{7: 1, 3: 2}]]
    assert ml("ZipMap", x[:0], classlabels_int64s=[7, 3]) == [[]]
    model, _ = node_model("ZipMap", [x], domain=ML, classlabels_int64s=[7, 3])
    assert load(model).get_outputs()[0].type == "seq(map(int64,tensor(float)))"
    with pytest.raises(Exception, match="a column for each label"):
        ml("ZipMap", x, classlabels_int64s=[1])


def test_dict_vectorizer():
    types = (TensorProto.STRING, TensorProto.FLOAT)
    result = on_map("DictVectorizer", {"c": 8.0, "a": 4.0, "?": 1.0}, *types, string_vocabulary=list("abca"))
    assert_same(result, [floats([[4, 0, 8, 4]])])
    assert_same(on_map("DictVectorizer", {}, *types, string_vocabulary=["a"]), [floats([[0]])])


def test_cast_map():
    numbers = ({3: 1.5, 1: -2.0}, TensorProto.INT64, TensorProto.FLOAT)
    assert_same(on_map("CastMap", *numbers), [floats([[-2, 1.5]])])
    assert_same(on_map("CastMap", *numbers, cast_to="TO_STRING"), [strings([["-2.000000", "1.500000"]])])
    sparse = on_map("CastMap", *numbers, cast_to="TO_INT64", map_form="SPARSE", max_map=5)
    assert_same(sparse, [ints(0, -2, 0, 1, 0)[None]])
    assert_same(on_map("CastMap", {0: "2.5"}, TensorProto.INT64, TensorProto.STRING), [floats([[2.5]])])
    with pytest.raises(Exception, match="key 3 is outside"):
        on_map("CastMap", *numbers, map_form="SPARSE", max_map=3)


def transformed(scores, transform):
    identity = np.eye(len(scores)).ravel().tolist()
    arguments = {"coefficients": identity, "targets": len(scores), "post_transform": transform}
    return ml("LinearRegressor", floats(scores), **arguments)[0][0]


def test_post_transforms():
    assert_same(transformed([1000, 1000, -1000], "SOFTMAX"), floats([0.5, 0.5, 0]))
    assert_same(transformed([0, -1000, -1000], "SOFTMAX_ZERO"), floats([0, 0.5, 0.5]))
    assert_same(transformed([0, 1000, -1000], "LOGISTIC"), floats([0.5, 1, 0]))
    chances = floats([1e-30, 1e-4, 0.3, 0.5, 0.501, 0.999]).tolist()
    assert_same(transformed(chances, "PROBIT"), floats([NormalDist().inv_cdf(p) for p in chances]))
    assert_same(transformed([0, 1, 2], "PROBIT"), floats([-np.inf, np.inf, NAN]))


def test_linear_classifier_with_one_score_for_two_classes():
    model = {"coefficients": [1.0, -1.0], "intercepts": [0.25], "classlabels_strings": ["no", "yes"]}
    x, margin = floats([[1, 0], [0, 1]]), floats([[1.25], [-0.75]])
    labels = strings(["yes", "no"])
    assert_same(ml("LinearClassifier", x, outputs=2, **model), [labels, np.hstack([1 - margin, margin])])
    result = ml("LinearClassifier", x, outputs=2, post_transform="LOGISTIC", **model)
    assert_same(result, [labels, 1 / (1 + np.exp(np.hstack([margin, -margin])))])
    with pytest.raises(Exception, match="needs 2 features, but is given 3"):
        ml("LinearClassifier", normal(0, 2, 3), outputs=2, **model)


def svm(classes, kernel):
    pairs = classes * (classes - 1) // 2
    return {
        "classlabels_ints": list(range(10, 10 + classes)),
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.5, 3.0],
        "vectors_per_class": [3] * classes,
        "support_vectors": normal(1, 3 * classes * 11).tolist(),
        "coefficients": normal(2, 3 * classes * (classes - 1)).tolist(),
        "rho": normal(3, pairs).tolist(),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_svm_classifier_agrees_with_onnxruntime(kernel, classes, has_probabilities):
    arguments = svm(classes, kernel)
    if has_probabilities:
        arguments |= {"prob_a": [-0.7] * len(arguments["rho"]), "prob_b": arguments["rho"]}
    model, feeds = node_model(
        "SVMClassifier", [normal(0, 9, 11)], outputs=2, opset=17, domain=ML, **arguments
    )
    assert_same(run(model, feeds), run_peer(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "name", ["rho", "coefficients", "support_vectors", "vectors_per_class", "kernel_params"]
)
def test_svm_lists_of_the_wrong_length_are_named(name):
    arguments = svm(3, "RBF")
    arguments[name] = arguments[name][:-1]
    with pytest.raises(Exception, match=name):
        ml("SVMClassifier", normal(0, 1, 11), outputs=2, **arguments)


def test_svms_without_support_vectors_are_linear():
    x = floats([[1, 2], [-3, 1]])
    assert_same(ml("SVMRegressor", x, coefficients=[1.0, 1.0], rho=[0.5]), [floats([[3.5], [-1.5]])])
    assert_same(ml("SVMRegressor", x, coefficients=[1.0, 1.0], rho=[0.5], one_class=1), [floats([[1], [-1]])])
    model = {"coefficients": [1.0, 0, 0, 1, -1, 0], "rho": [1.0], "classlabels_ints": [4, 5, 6]}
    assert_same(ml("SVMClassifier", x, outputs=2, **model), [ints(5, 6), floats([[2, 3, 0], [-2, 2, 4]])])


@pytest.mark.parametrize(("kernel", "degree"), [("LINEAR", 1), ("POLY", 2)])
def test_support_vectors_far_from_the_origin_keep_their_margin(kernel, degree):
    vectors = normal(0, 40, 5) + np.float32(1000)
    weights = np.repeat(np.float32([1, -1]), 20)
    x = normal(1, 200, 5) + np.float32(1000)
    sums = (x.astype(np.float64) @ vectors.T) ** degree @ weights
    bias = np.float32(-sums.mean())
    attributes = {
        "classlabels_ints": [0, 1],
        "vectors_per_class": [20, 20],
        "support_vectors": vectors.ravel().tolist(),
        "coefficients": weights.tolist(),
        "rho": [float(bias)],
        "kernel_type": kernel,
        "kernel_params": [1.0, 0.0, float(degree)],
    }
    node = helper.make_node("SVMClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", **attributes)
    model = make_model([node], {"x": x}, ["label", "scores"], domains={"ai.onnx.ml": 1})
    labels, scores = run(model, {"x": x})
    margins = sums + bias
    np.testing.assert_allclose(np.abs(scores[:, 0]), np.abs(margins), atol=1e-6 * margins.std())
    assert labels.tolist() == (margins <= 0).tolist()
