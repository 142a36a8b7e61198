import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from src.data.example import Example, FixedExamples
from src.dataset import Updates, in_groups, pack, shuffle
from src.shapes import FixedShapes
from tests.support import command, losses


def random_examples(rng, count, longest=32):
    """An example's label is its number."""
    examples = []
    for index, length in enumerate(rng.integers(1, longest + 1, count)):
        ids, picks = rng.integers(1, 1000, length), np.flatnonzero(rng.random(length) < 0.4)
        examples.append(Example(ids, ids % 2, picks, ids[picks] + 1, np.array([index])))
    return examples


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 255, 1000, 4097])
def test_shuffle_is_a_permutation_of_which_any_part_can_be_had(count):
    for key in np.array([[0], [7], [2**64 - 1]], np.uint64):
        order = shuffle(np.arange(count), count, key)
        assert sorted(order) == list(range(count))
        assert_array_equal(shuffle(np.arange(count)[1::3], count, key), order[1::3])


def test_shuffle_favours_no_place_and_takes_billions():
    orders = np.array([shuffle(np.arange(5), 5, np.array([key], np.uint64)) for key in range(1000)])
    assert_allclose([np.bincount(column) for column in orders.T], 200, atol=55)
    drawn = shuffle(np.arange(1000), 10**11, np.array([1], np.uint64))
    assert len(set(drawn)) == 1000 and 0 <= drawn.min() < 10**9 and 9 * 10**10 < drawn.max() < 10**11


@pytest.mark.parametrize("fixed", [False, True])
def test_every_example_can_be_read_back_from_its_batch(fixed):
    rng = np.random.default_rng(0)
    for _ in range(40):
        examples = random_examples(rng, rng.integers(1, 13))
        batch = pack(examples, FixedShapes(12, 32, 48, 1.0, 6) if fixed else None)
        positions, _, firsts, picked = batch.packing
        assert batch.present.sum() == len(examples)
        assert np.count_nonzero(batch.ids) == sum(len(example.ids) for example in examples)
        assert (batch.pick_labels >= 0).sum() == (batch.pick_grid >= 0).sum()
        for index, example in enumerate(examples):
            own, rows = firsts[index] + np.arange(len(example.ids)), batch.pick_grid[index]
            assert_array_equal(batch.ids[own], example.ids)
            assert_array_equal(batch.types[own], example.types)
            assert_array_equal(positions[own], np.arange(len(own)))
            assert_array_equal(picked[rows[rows >= 0]], own[example.picks])
            assert_array_equal(batch.pick_labels[rows[rows >= 0]], example.pick_labels)
            assert batch.labels[index] == index
            if fixed:  # each token sees its own example, and nothing else
                for token in own:
                    assert_array_equal(np.flatnonzero(batch.mask[divmod(token, 48)]) + token // 48 * 48, own)
            else:
                assert_array_equal(batch.mask[index : index + 2], [own[0], own[-1] + 1])


@pytest.mark.parametrize("seed", range(3))
def test_fixed_shapes_are_few_however_the_lengths_vary(seed):
    rng, training, inference = (
        np.random.default_rng(seed),
        FixedShapes(24, 32, 64, 1.0, 4),
        FixedShapes(24, 32, 32, 1.0, 2),
    )
    seen = set()
    for _ in range(100):
        examples = random_examples(rng, rng.integers(1, 25), rng.integers(1, 33))
        for shapes in training, inference:
            batch = pack(examples, shapes)
            seen.add((id(shapes), *(array.shape for array in (*batch[:3], *batch.packing, *batch.targets))))
    assert len(seen) <= 6


def test_rows_are_made_long_enough_for_examples_to_share_them():
    lengths = np.random.default_rng(0).integers(34, 53, 640)  # rows of 64 would each hold one
    examples = FixedExamples([Example(np.ones(n, np.int32), np.zeros(n, np.int32)) for n in lengths])
    updates = Updates(examples, 32, 1, 0, FixedShapes.for_training(examples, 32, 0.0))
    assert lengths.sum() / sum(len(updates.get(step)[0][0].ids) for step in range(20)) > 0.85


def drawn(updates, step):
    """Each example's dropout noise, by its number."""
    return {
        int(label): int(batch.packing[1][first])
        for batch in updates.get(step)[0]
        for (label,), first in zip(batch.labels, batch.packing[2])
    }


def test_an_epoch_has_each_example_once_in_an_order_and_with_noise_of_its_own():
    updates = Updates(FixedExamples(random_examples(np.random.default_rng(0), 37)), 4, 2, seed=1)
    first, second = (
        [pair for step in steps for pair in drawn(updates, step).items()] for steps in (range(5), range(5, 10))
    )
    assert sorted(dict(first)) == sorted(dict(second)) == list(range(37)) and len(first) == 37
    assert list(dict(first)) != list(dict(second)) and not set(first) & set(second)


@pytest.mark.parametrize(("ranks", "batch_size", "passes"), [(2, 8, 1), (8, 2, 1), (2, 2, 4)])
def test_ranks_share_out_the_examples_of_one_process(ranks, batch_size, passes):
    examples = FixedExamples(random_examples(np.random.default_rng(0), 35))  # the last update has only 3
    whole = Updates(examples, 16, 1, seed=1)
    parts = [Updates(examples, batch_size, passes, 1, None, rank, ranks) for rank in range(ranks)]
    for step in range(4):
        busy = [part for part in parts if part.draw(step)[0]]
        assert sorted(pair for part in busy for pair in drawn(part, step).items()) == sorted(drawn(whole, step).items())
        for idle in parts[len(busy) :]:
            (batch,), _ = idle.get(step, lambda *counts: (3, 9, 50))
            assert not batch.shares.any()


def test_groups_keep_the_order_and_the_limits():
    examples = random_examples(np.random.default_rng(0), 50)
    groups = list(in_groups(examples, 4, 30))
    assert [example.label[0] for group in groups for example in group] == list(range(50))
    assert all(len(group) == 1 or (len(group) <= 4 and sum(len(e.ids) for e in group) <= 30) for group in groups)


@pytest.mark.parametrize("task", ["pretrain", "classifier", "ner", "squad"])
def test_accumulated_passes_give_the_losses_of_one_batch_with_dropout_on(task, small_bert, tmp_path):
    flags = {"model": small_bert, "precision": "fp32", "train_steps": 8, "seq_length": 64, "dropout": 0.2}
    command(task, tmp_path / "whole", train_batch_size=16, **flags)
    command(task, tmp_path / "parts", train_batch_size=4, accumulation_steps=4, **flags)
    assert_allclose(losses(tmp_path / "parts"), losses(tmp_path / "whole"), atol=1e-5)
