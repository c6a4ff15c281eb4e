"""Cells that hold several authors or labels."""

import csv
import io

import pytest

from topicserve_core.errors import InvalidInput


@pytest.fixture
def split(read):
    """The first cell's names, joined by slashes. The other cells are the rest of its column."""

    def split(column, cells, **options):
        rows = [["text", column], *(["a", cell] for cell in cells)]
        csv.writer(text := io.StringIO()).writerows(rows)
        first = read(text.getvalue(), **options)[0]
        return "/".join(first.labels + first.authors)

    return split


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        ("Doe, Jane; Roe, Richard", "Doe, Jane/Roe, Richard"),
        ("Doe, Jane", "Doe, Jane"),
        ("Doe, Jane A.", "Doe, Jane A."),
        ("van der Berg, Anna Maria", "van der Berg, Anna Maria"),
        ("García Pérez, Ana", "García Pérez, Ana"),
        ("García Pérez, Ana María; Dos Reis, Luis", "García Pérez, Ana María/Dos Reis, Luis"),
        ("DOE, ANN; ROE, LEE", "DOE, ANN/ROE, LEE"),
        ("Doe, John, Jr.; Roe, Ann", "Doe, John, Jr./Roe, Ann"),
        ("Doe, Jr., John and Roe, Ann", "Doe, Jr., John/Roe, Ann"),
        ("Smith J, Doe A.", "Smith J/Doe A"),
        ("Smith JK.", "Smith JK"),
        ("Smith J, Doe AB, et al.", "Smith J/Doe AB"),
        ("Smith J, Doe A; Sleep and Health Group.", "Smith J/Doe A/Sleep and Health Group"),
        ("Smith J., Doe A.-B.", "Smith J./Doe A.-B."),
        ("Smith, J., Doe, A. B., & Roe, C.", "Smith, J./Doe, A. B./Roe, C."),
        ("J Smith, A Doe", "J Smith/A Doe"),
        ("Jane Doe and Richard Roe", "Jane Doe/Richard Roe"),
        ("Doe, Jane and Roe, Richard and others", "Doe, Jane/Roe, Richard"),
        ("Jane Doe, Richard Roe, and Ann Lee", "Jane Doe/Richard Roe/Ann Lee"),
        ("Jane Doe, Richard Roe Jr., Ann Lee, Sukarni", "Jane Doe/Richard Roe Jr./Ann Lee/Sukarni"),
        ("Jane Doe | Richard Roe", "Jane Doe/Richard Roe"),
        ("Jane Doe\nRichard Roe", "Jane Doe/Richard Roe"),
        ("Food and Drug Administration", "Food and Drug Administration"),
        ("Ministry of Health, Labour and Welfare", "Ministry of Health, Labour and Welfare"),
        ("jdoe, rroe", "jdoe/rroe"),
        ("张三、李四", "张三/李四"),
        ("张三，李四", "张三/李四"),
        ("Иванов И.И., Петров П.П.", "Иванов И.И./Петров П.П."),
        ("['Doe, Jane', \"O'Neil, Ann\"]", "Doe, Jane/O'Neil, Ann"),
        ("['Jane Doe' 'Ann Lee']", "Jane Doe/Ann Lee"),
        ('[{"given": "Jane", "family": "Doe"}]', "Jane Doe"),
        ("[{'name': 'Jane Doe', 'id': None}]", "Jane Doe"),
        ("[No author name available]", ""),
        ("N/A", ""),
        ("[]", ""),
    ],
)
def test_authors(split, cell, names):
    assert split("Authors", [cell]) == names


def test_the_column_settles_a_cell_that_could_be_one_person_or_two(split):
    cell = "García Pérez, Ana María"
    assert split("Authors", [cell, "Doe, Jane"]) == cell
    assert split("Authors", [cell, "Jane Doe"]) == "García Pérez/Ana María"
    assert split("Authors", [cell], author_separator=",") == "García Pérez/Ana María"
    assert split("Authors", [cell], author_separator=";") == cell


@pytest.mark.parametrize(
    "cells",
    [["Jane Doe, Richard Roe"], ["Doe, Jane, Roe, Richard"], ["Alice, Bob", "Alice", "Carol"]],
)
def test_authors_that_nothing_settles_are_an_error(split, cells):
    with pytest.raises(InvalidInput, match=r"line 2: 'Authors' has .*--author-separator"):
        split("Authors", cells)


@pytest.mark.parametrize(
    ("column", "cells", "names"),
    [
        *(("label", [name], name) for name in ["007", "NA", "null", "No", "1.0", "[x]", "R&amp;D"]),
        ("category", ["Arts, culture", "Sport"], "Arts, culture"),
        ("category", ["Law and order"], "Law and order"),
        ("category", ["a; b"], "a/b"),
        ("labels", ["a|b"], "a/b"),
        ("labels", ["[1, 2]"], "1/2"),
        ("tags", ["a, b"], "a/b"),
        ("tags", ["Arts, culture", "a; b"], "Arts, culture"),
        ("labels", ["a, b", "a", "b, c"], "a/b"),
    ],
)
def test_labels(split, column, cells, names):
    assert split(column, cells) == names


@pytest.mark.parametrize(("column", "cells"), [("labels", ["a, b"]), ("label", ["a, b", "a", "b"])])
def test_a_comma_that_could_go_either_way_is_an_error(split, column, cells):
    with pytest.raises(InvalidInput, match="--label-separator"):
        split(column, cells)
    assert split(column, cells, label_separator=",") == "a/b"
    assert split(column, cells, label_separator="none") == "a, b"
