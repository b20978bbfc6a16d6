import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_mbml import threads


def most_threads():
    return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


@pytest.fixture(autouse=True)
def two_threads():
    threads._libraries.cache_clear()
    with threadpool_limits(2):
        yield


def test_limit_is_lifted_after_an_error():
    with pytest.raises(KeyError), threads.one_blas_thread():
        assert most_threads() == 1
        raise KeyError
    assert most_threads() == 2


def test_limits_that_overlap_end_with_the_last():
    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert most_threads() == 1
    second.__exit__(None, None, None)
    assert most_threads() == 2
