"""Writing in the background loses no error and keeps its order."""

import pytest
from rankreg.io.background import in_background


@pytest.mark.parametrize("divisors", [(1, 2, 0), (1, 2, 0, 4)])
def test_an_error_reaches_the_caller_and_nothing_is_done_after_it(divisors):
    done = []
    with pytest.raises(ZeroDivisionError), in_background() as later:
        for divisor in divisors:
            later(lambda each: done.append(4 / each), divisor)
    assert done == [4, 2]
