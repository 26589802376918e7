"""Assembling a tensor from pieces."""

import random

import numpy as np
import pytest

import tensorferry as tf
from tensorferry.tensors.pieces import Pieces, join_in_order

WHOLE = tf.Tensor.from_array(np.arange(5 * 6 * 7, dtype="float32").reshape(5, 6, 7))


def assemble(boxes, whole=WHOLE, shape=WHOLE.shape):
    pieces = Pieces(shape)
    for number, box in enumerate(boxes):
        pieces.add(
            whole[tuple(slice(*edges) for edges in box)], [edges[0] for edges in box], f"rank {number}"
        )
    return pieces.assemble()


def cut_up(box, rng):
    axis = rng.randrange(len(box))
    begin, end = box[axis]
    if rng.random() < 0.15 or end - begin < 2:
        return [box]
    middle = rng.randrange(begin + 1, end)
    halves = ((*box[:axis], edges, *box[axis + 1 :]) for edges in ((begin, middle), (middle, end)))
    return [piece for half in halves for piece in cut_up(half, rng)]


@pytest.mark.parametrize("seed", range(20))
def test_any_cuts_in_any_order(seed):
    rng = random.Random(seed)
    boxes = cut_up(tuple((0, size) for size in WHOLE.shape), rng)
    rng.shuffle(boxes)
    assert assemble(boxes + boxes[:2]).tobytes() == assemble(boxes, shape=None).tobytes() == WHOLE.tobytes()
    with pytest.raises(tf.InputError, match=r"hole|no rank has a piece"):
        assemble(boxes[1:])


def test_pieces_that_no_straight_cut_separates():
    square = WHOLE[0, :3, :3]
    wheel = [((0, 1), (0, 2)), ((0, 2), (2, 3)), ((2, 3), (1, 3)), ((1, 3), (0, 1)), ((1, 2), (1, 2))]
    assert assemble(wheel, square, (3, 3)).tobytes() == square.tobytes()


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(0, 2), (3, 5)], "hole from index 2 to 3 on axis 0"),
        ([(0, 3), (2, 5)], r"rank 0 and rank 1 overlap at \[2\]"),
        ([(0, 5), (0, 4)], r"replicas disagree in shape: float32 \[5\] at \[0\] in rank 0 and float32 \[4\]"),
        ([(0, 3), (3, 6)], r"rank 1 reaches beyond the shape \[5\]"),
    ],
)
def test_a_fault_is_named(edges, message):
    with pytest.raises(tf.InputError, match=message):
        assemble([(pair,) for pair in edges], WHOLE[0, 0], [5])


def test_scalars_and_empty_tensors():
    assert assemble([(), ()], WHOLE[1, 2, 3], []).tobytes() == WHOLE[1, 2, 3].tobytes()
    assert assemble([((0, 0), (0, 3))], WHOLE[0], [0, 7]).shape == (0, 7)


def test_fused_sections_are_kept_together():
    ranks = [(name, tf.Tensor.from_array(np.array(rows))) for name, rows in (("a", [0, 2]), ("b", [1, 3]))]
    assert join_in_order(ranks, 0, sections=2).numpy().tolist() == [0, 1, 2, 3]
    with pytest.raises(tf.InputError, match="pieces disagree: int64"):
        join_in_order([ranks[0], ("b", ranks[1][1].cast("float32"))], 0)
