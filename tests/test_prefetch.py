import threading

import pytest

from bioacoustic.prefetch import prefetched


def test_one_item_is_made_ahead_and_no_more():
    made = [threading.Event() for _ in range(4)]
    items = prefetched(event.set() or place for place, event in enumerate(made))
    assert next(items) == 0
    assert made[1].wait(30)
    items.close()
    assert not made[2].is_set()


def test_an_error_comes_after_the_items_before_it():
    items = prefetched(6 // divisor for divisor in (3, 7, 0))
    assert [next(items), next(items)] == [2, 0]
    with pytest.raises(ZeroDivisionError):
        next(items)
