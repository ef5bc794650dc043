"""Listed samples and a classes table, made into a data set."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from orchestrator.core.errors import DataError, UserError
from orchestrator.data.dataset import Dataset, Role
from orchestrator.data.own import checks
from orchestrator.data.own.cells import UNKNOWN
from orchestrator.data.own.classes import ClassTable, inspect_classes, unit_rows
from orchestrator.data.own.draws import draw_roles, draw_test_list
from orchestrator.data.own.names import embed_names, text_model
from orchestrator.data.own.samples import Samples
from orchestrator.data.own.sheet import find_table


def assemble(samples: Samples) -> Dataset:
    """Raises DataError with the problems of the tables, the features and then the images too."""
    table = _classes(samples)
    domains = tuple(sorted(set(samples.domains or ()) - {""}))
    samples.problems += checks.two_spellings(samples, "domain", samples.domains or [])
    labels = _positions(samples.classes, table.names)
    domain_ids = _positions(samples.domains, domains) if samples.domains else np.zeros_like(labels)
    usable = (labels != UNKNOWN) & (domain_ids != UNKNOWN)
    if samples.split_known is not None:
        usable &= samples.split_known
    if not usable.any():
        raise DataError(samples.root, samples.problems + checks.image_problems(samples, None, usable))

    roles, is_test = _roles_and_split(samples, table, labels, domain_ids, usable)
    if usable.all() and UNKNOWN not in roles:
        samples.problems += checks.missing_roles(roles, labels)
    usable &= roles[labels] != UNKNOWN
    unseen = roles[labels] == Role.TEST
    held_out = is_test | unseen
    leaks = checks.leaks(samples, held_out, usable)
    samples.problems += leaks.values()
    if samples.problems:
        reported = np.isin(np.arange(len(labels)), list(leaks))
        samples.problems += checks.image_problems(samples, held_out, skip=reported | ~usable)
        samples.problems += checks.image_problems(samples, None, skip=usable)
        raise DataError(samples.root, samples.problems)

    if len(domains) < 2 and (count := int((unseen & ~is_test).sum())):
        samples.notes.append(f"{count} training samples belong to unseen classes, and are tested on instead.")
    source_only = tuple(name for index, name in enumerate(domains) if index not in domain_ids[unseen])
    if source_only:
        samples.notes.append(f"Never a target, for lack of unseen classes: {', '.join(source_only)}.")
    return Dataset(
        name=samples.root.name,
        layout=samples.layout,
        classes=table.names,
        vectors=_vectors(samples, table),
        roles=roles,
        labels=labels,
        is_test=is_test,
        domain_ids=domain_ids,
        domains=domains,
        source_only=source_only,
        features=samples.features.features if samples.features else None,
        images=samples.images(held_out),
        no_images_because=samples.no_images_because or Dataset.no_images_because,
        attribute_names=table.attribute_names,
        text_model=text_model() if table.attributes is None else None,
        notes=tuple(samples.notes),
    )


def _positions(cells: list[str], names: tuple[str, ...]) -> NDArray[np.int64]:
    position = {name: index for index, name in enumerate(names)}
    return np.array([position.get(cell, UNKNOWN) for cell in cells], dtype=np.int64)


def _classes(samples: Samples) -> ClassTable:
    """The classes by name: those of the classes table, or else those that the samples name."""
    named = set(samples.classes) - {""}
    bare = ClassTable(tuple(sorted(named)), None, None, ())
    try:
        if (path := find_table(samples.root, "classes")) is None:
            samples.problems += checks.two_spellings(samples, "class", samples.classes)
            return bare
        table, problems = inspect_classes(path)
    except DataError as error:
        samples.problems += error.problems
        # With the roles unknown, nothing can be said about which side a sample is on.
        return replace(bare, roles=np.full(len(named), UNKNOWN))
    samples.problems += problems + checks.unlisted_classes(samples, table, path.name)
    samples.notes += table.notes
    row_of = {name: row for row, name in enumerate(table.names) if name}
    if empty := sorted(row_of.keys() - named):
        fate = "have no role either, and are left out" if table.roles is None else "still compete"
        samples.notes.append(f"Classes without samples {fate}: {', '.join(empty)}.")
    names = sorted(row_of.keys() & named if table.roles is None else row_of)
    rows = [row_of[name] for name in names]
    return replace(
        table,
        names=tuple(names),
        roles=None if table.roles is None else table.roles[rows],
        attributes=None if table.attributes is None else table.attributes[rows],
    )


def _roles_and_split(
    samples: Samples,
    table: ClassTable,
    labels: NDArray[np.int64],
    domain_ids: NDArray[np.int64],
    usable: NDArray[np.bool_],
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    given = samples.is_test if samples.is_test is not None and samples.is_test.any() else None
    cells = domain_ids * len(table.names) + labels
    trained = np.unique(cells[usable if given is None else usable & ~given])
    roles, notes = draw_roles(
        table.names, table.roles, np.bincount(trained % len(table.names), minlength=len(table.names))
    )
    samples.notes += notes
    unseen = usable & (roles[labels] == Role.TEST)
    if given is None:
        is_test = draw_test_list(cells, samples.lots(), unseen)
        samples.notes.append(
            f"The test list was drawn with a fixed seed: {(is_test & ~unseen).sum()} of the "
            f"{(~unseen).sum()} samples of seen classes, with exact copies kept on one side."
        )
        return roles, is_test
    if table.roles is None and (unseen & ~given).any():
        lots = samples.lots()
        copies = ~given & ~unseen & np.isin(lots, lots[unseen & ~given])
        if copies.any():
            samples.notes.append(f"{copies.sum()} copies of unseen samples were moved to the test list.")
        return roles, given | copies
    return roles, given


def _vectors(samples: Samples, table: ClassTable) -> NDArray[np.float32]:
    if table.attributes is not None:
        vectors = unit_rows(table.attributes)
    elif not any(character.isalpha() for name in table.names for character in name):
        raise UserError(
            f"{samples.root}: the classes have no attributes, and their names are numbers, which mean "
            "nothing to a text model. Name them in words, or add numeric columns to classes.csv."
        )
    else:
        vectors = embed_names(table.names)
        samples.notes.append(f"The class vectors are the class names, embedded by {text_model()}.")
    _, kind, counts = np.unique(vectors, axis=0, return_inverse=True, return_counts=True)
    for shared in np.flatnonzero(counts > 1):
        twins = ", ".join(table.names[label] for label in np.flatnonzero(kind.ravel() == shared))
        samples.notes.append(f"These classes have the same vector, and cannot be told apart: {twins}.")
    return vectors
