"""The three tree operators."""

import operator

import numpy as np
import pytest
from onnx import numpy_helper

from models import assert_same, ints, load, node_model, run

ML = "ai.onnx.ml"
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
VALUES = [-np.inf, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, np.inf]
TARGETS = 3


def random_forest(rng, trees, dtype):
    """The attributes of a TreeEnsemble with every kind of test, uneven depths and shared nodes."""
    count, leaves = 12 * trees, 20
    later = [np.minimum(np.arange(count) + rng.integers(1, 5, count), count - 1) for _ in range(2)]
    ends = [(rng.random(count) < 0.25) | (np.arange(count) == count - 1) for _ in range(2)]
    modes = rng.integers(0, 7, count).astype(np.uint8)
    sets = [[*rng.choice(VALUES, rng.integers(0, 6)), np.nan] for _ in range((modes == 6).sum())]
    return {
        "tree_roots": np.arange(0, count, 12),
        "nodes_modes": modes,
        "nodes_featureids": rng.integers(0, 4, count),
        "nodes_splits": rng.choice([*VALUES, np.nan], count).astype(dtype),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, count),
        "nodes_trueleafs": ends[0].astype(int),
        "nodes_falseleafs": ends[1].astype(int),
        "nodes_truenodeids": np.where(ends[0], rng.integers(0, leaves, count), later[0]),
        "nodes_falsenodeids": np.where(ends[1], rng.integers(0, leaves, count), later[1]),
        "membership_values": np.array([value for members in sets for value in members], dtype),
        "leaf_targetids": rng.integers(0, TARGETS, leaves),
        "leaf_weights": rng.standard_normal(leaves).astype(dtype),
    }


def walk(forest, x, aggregate):
    members = forest["membership_values"]
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    set_of_node = np.cumsum(forest["nodes_modes"] == 6) - 1
    result = []
    for row in x:
        votes = [[] for _ in range(TARGETS)]
        for root in forest["tree_roots"]:
            at, is_leaf = root, False
            while not is_leaf:
                value, mode = row[forest["nodes_featureids"][at]], forest["nodes_modes"][at]
                holds = (
                    value in sets[set_of_node[at]]
                    if mode == 6
                    else TESTS[mode](value, forest["nodes_splits"][at])
                )
                side = (
                    "true"
                    if holds or (np.isnan(value) and forest["nodes_missing_value_tracks_true"][at])
                    else "false"
                )
                at, is_leaf = forest[f"nodes_{side}nodeids"][at], forest[f"nodes_{side}leafs"][at]
            votes[forest["leaf_targetids"][at]].append(forest["leaf_weights"][at])
        combine = [lambda v: sum(v) / len(forest["tree_roots"]), sum, min, max][aggregate]
        result.append([combine(weights or [0]) for weights in votes])
    return np.array(result, x.dtype)


def ensemble(forest, x, **attributes):
    for name, array in forest.items():
        attributes[name] = array.tolist() if array.dtype == np.int64 else numpy_helper.from_array(array)
    return node_model(
        "TreeEnsemble", [x], dynamic=True, domain=ML, domains={ML: 5}, n_targets=TARGETS, **attributes
    )


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_one_target", [False, True])
def test_every_kind_of_node_on_extreme_values(aggregate, dtype, has_one_target):
    rng = np.random.default_rng(aggregate)
    forest = random_forest(rng, 19, dtype)
    if has_one_target:
        forest["leaf_targetids"][:] = 1
    near_one = np.nextafter(dtype(1), np.array([0, 2], dtype))
    x = rng.choice([*VALUES, *near_one, np.nan], (45, 5)).astype(dtype)
    assert_same(run(*ensemble(forest, x, aggregate_function=aggregate)), [walk(forest, x, aggregate)])


def test_a_row_has_the_same_bits_in_any_batch_on_any_threads():
    rng = np.random.default_rng(0)
    x = rng.choice(VALUES, (3001, 4))
    model, feeds = ensemble(random_forest(rng, 50, np.float64), x)
    session = load(model)
    [whole] = session.run(None, feeds)
    np.testing.assert_array_equal(run(model, feeds, threads=3)[0], whole)
    for rows in (0, 1, 7, 9):
        np.testing.assert_array_equal(session.run(None, {"in0": x[5 : 5 + rows]})[0], whole[5 : 5 + rows])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 99, "no node 99"),
        ("nodes_featureids", -1, "no feature -1"),
        ("nodes_modes", 7, "nodes_modes"),
        ("leaf_targetids", TARGETS, "votes for target 3"),
        ("tree_roots", -1, "no node -1"),
    ],
)
def test_malformed_ensembles_fail_at_load(name, value, message):
    forest = random_forest(np.random.default_rng(0), 1, np.float32)
    forest["nodes_trueleafs"][0], forest["nodes_truenodeids"][0] = 0, 1
    forest[name][0] = value
    with pytest.raises(Exception, match=message):
        load(ensemble(forest, np.zeros((1, 4), np.float32))[0])


STUMP = {
    "nodes_treeids": [4, 4, 4],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0, 0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
ROWS = np.array([[9, 0], [9, 1]], np.float32)


def regressor(x=ROWS, **changes):
    votes = {
        "target_treeids": [4, 4],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }
    attributes = STUMP | votes | {"n_targets": 1} | changes
    return node_model("TreeEnsembleRegressor", [x], dynamic=True, domain=ML, domains={ML: 3}, **attributes)


def classify(class_ids, weights, **attributes):
    copies = len(weights) // 2
    votes = {"class_treeids": [4, 4] * copies, "class_nodeids": [1, 2] * copies, "class_ids": class_ids}
    attributes |= STUMP | votes | {"class_weights": weights, "classlabels_int64s": [7, 8]}
    return run(*node_model("TreeEnsembleClassifier", [ROWS], outputs=2, domain=ML, **attributes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_regressor_adds_its_base_after_averaging(dtype):
    model, feeds = regressor(ROWS.astype(dtype), base_values=[10.0], aggregate_function="AVERAGE")
    assert_same(run(model, feeds), [np.float32([[11], [12]])])


def test_double_thresholds_keep_their_precision():
    thresholds = numpy_helper.from_array(np.array([1 + 1e-12, 0, 0]))
    x = np.array([[0, 1 + 1e-12], [0, 1 + 2e-12]])
    assert_same(
        run(*regressor(x, nodes_values=None, nodes_values_as_tensor=thresholds)), [np.float32([[1], [2]])]
    )


def test_the_root_need_not_come_first():
    assert_same(
        run(*regressor(**{name: values[::-1] for name, values in STUMP.items()})), [np.float32([[1], [2]])]
    )


def test_a_very_deep_tree():
    depth = 100_000
    ids = list(range(depth + 1))
    chain = {name: [0] * (depth + 1) for name in ("nodes_treeids", "nodes_featureids")}
    chain |= {name: [*ids[1:], 0] for name in ("nodes_truenodeids", "nodes_falsenodeids")}
    chain |= {
        "nodes_nodeids": ids,
        "nodes_values": [0.0] * (depth + 1),
        "nodes_modes": ["BRANCH_LT"] * depth + ["LEAF"],
    }
    assert_same(
        run(*regressor(**chain, target_treeids=[0, 0], target_nodeids=[depth] * 2)), [np.float32([[3], [3]])]
    )


def test_two_classes():
    assert_same(classify([1, 1], [0.25, 0.75]), [ints(7, 8), np.float32([[0, 0.25], [0, 0.75]])])
    assert_same(classify([0, 0], [0.5, 0.75]), [ints(7, 8), np.float32([[0.5, 0.5], [0.25, 0.75]])])
    assert_same(classify([0, 0], [-1.0, 0.25]), [ints(7, 8), np.float32([[1, -1], [-0.25, 0.25]])])
    margins = np.float32([[1, -1], [-0.25, 0.25]])
    result = classify([0, 0], [1.0, 2.25], base_values=[-2.0], post_transform="LOGISTIC")
    assert_same(result, [ints(7, 8), 1 / (1 + np.exp(-margins))])
    assert_same(
        classify([0, 0, 1, 1], [0.9, 0.2, 0.1, 0.8]), [ints(7, 8), np.float32([[0.9, 0.1], [0.2, 0.8]])]
    )


def test_half_of_the_votes_is_a_tie_that_the_first_class_wins():
    assert_same(classify([0] * 10, [0.1] * 10)[0], ints(7, 7))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "tree 4 has no node 3"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 4 has node 1 twice"),
        ({"nodes_values": [0.5]}, "'nodes_values' has 1 values"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH' is not a valid"),
        ({"target_treeids": [4, 5]}, "tree 5 has no node 2"),
        ({"target_ids": [-1, -1]}, "votes for target -1"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
    ],
)
def test_malformed_trees_fail_at_load(changes, message):
    with pytest.raises(Exception, match=message):
        load(regressor(**changes)[0])


def test_too_few_features():
    with pytest.raises(Exception, match="needs 2 features, but is given 1"):
        run(*regressor(ROWS[:, :1]))
