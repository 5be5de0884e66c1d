"""No folder is a heap, and the tests mirror the packages. `make lint` checks the imports."""

from collections import Counter

from tests.support import ROOT

MOST_MODULES = 12


def test_no_folder_has_more_than_a_dozen_modules():
    roots = ("qtf_stream", "connectors", "tests")
    modules = (path for root in roots for path in (ROOT / root).rglob("[!_]*.py"))
    sizes = Counter(str(path.parent.relative_to(ROOT)) for path in modules)
    crowded = {folder for folder, size in sizes.items() if size > MOST_MODULES}
    assert crowded == {"qtf_stream/baselines/methods"}  # which has a file for each baseline


def test_each_package_has_a_folder_of_tests():
    packages = {path.parent.name for path in ROOT.glob("qtf_stream/*/__init__.py")}
    tested = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert tested == packages | {"connectors"}
