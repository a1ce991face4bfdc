"""What runs in the large images, under dsec and under runc alike."""

MODULES = "usr/lib/python3/dist-packages"
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
PYTEST = "python3 -m pytest -q -p no:cacheprovider"

FIRST_PYTHON = "python3 -c 'assert 6 * 7 == 42'"
TEST_RUN = f"{PYTEST} /{MODULES}/scipy/linalg/tests/test_basic.py"

# A task runs one file of a project's own tests.
TASKS = (
    "sympy/core/tests/test_symbol.py",
    "networkx/algorithms/shortest_paths/tests/test_generic.py",
    "sklearn/tests/test_dummy.py",
    "statsmodels/stats/tests/test_moment_helpers.py",
    "skimage/measure/tests/test_block.py",
    "xarray/tests/test_utils.py",
    "dask/tests/test_core.py",
    "twisted/python/test/test_url.py",
    "astropy/utils/tests/test_collections.py",
)


def project_of(number: int) -> str:
    return TASKS[number % len(TASKS)].partition("/")[0]


def task_command(number: int) -> str:
    return f"{PYTEST} /{MODULES}/{TASKS[number % len(TASKS)]}"
