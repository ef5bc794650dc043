"""The shape of the code itself."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("orchestrator", "models", "search_spaces", cache_dir=None)
    modules = graph.modules - {"orchestrator"}  # which only passes on the public names
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == modules
