import json

import pytest

from topicserve_core.errors import InvalidInput
from topicserve_trainer.config.seeds import read_seeds


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "seeds.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_seeds(path)

    return read


def test_every_way_to_write_a_group(read):
    topics = read(
        "\ufeffFlow: [c++, c#, World Cup, c++]\n"
        "Line: refund, credit card\n"
        "Block:\n  - '#tag'\n  - .net\n"
        "Full:\n  keywords: [apple]\n  banned: pie, tart\n"
    )
    assert [(t.name, t.label, t.keywords, t.banned_keywords) for t in topics] == [
        ("Flow", "Flow", ("c++", "c#", "World Cup"), ()),
        ("Line", "Line", ("refund", "credit card"), ()),
        ("Block", "Block", ("#tag", ".net"), ()),
        ("Full", "Full", ("apple",), ("pie", "tart")),
    ]


def test_json_is_read_too(read):
    assert read('{"Sci/Tech": ["software"]}')[0].keywords == ("software",)


def test_json_with_tabs_and_escapes_is_read(read):
    [topic] = read(json.dumps({"Fun 🎉": ["🎂", "café"]}, indent="\t"))
    assert (topic.name, topic.keywords) == ("Fun 🎉", ("🎂", "café"))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffA:\r\n  - café\r\n  - top up\r\n\r\n",
        "A:\n\t- cafe\u0301\n\t- top up",
        "A: [café; top up]",
        "A:\u00a0[café,\u00a0top up]",
        "A: [café\N{IDEOGRAPHIC COMMA}top up]",
        "A:\n  - café, top up",
        "A: |\n  café\n  top up\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content) == read("A: [café, top up]")


def test_quotes_keep_a_keyword_whole(read):
    assert read("A: ['1,000', b]")[0].keywords == ("1,000", "b")


def test_names_stay_text(read):
    assert [t.name for t in read("No: [a]\non: [b]\n2024: [c]")] == ["No", "on", "2024"]


def test_text_stays_text(read):
    [topic] = read("NO: [no, null, 3.10, 007, 2024-01-01, 12:30]")
    assert topic.name == "NO"
    assert topic.keywords == ("no", "null", "3.10", "007", "2024-01-01", "12:30")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names no topics"),
        ("- a\n- b", "names no topics"),
        ("A: [x]\nB: [y]\nA: [z]", "line 3: 'A' is given twice"),
        ("A: [x]\nB:\n", "line 2: 'B' has no keywords"),
        ("A: {banned: [x]}", "'A' has no keywords"),
        ("A: {keyword: [x]}", "Did you mean 'keywords'"),
        ("A: {keywords: [x], banned: [X]}", "both has and bans 'X'"),
        ("A:\n  - x\n  - #tag\n", "line 3: a keyword of 'A' is empty or nested. Put quotes"),
        ("A: [[x]]", "empty or nested"),
        ("A: [x]\nB: [@home]", "line 2: not YAML"),
        ("'': [x]", "expected a name"),
        ("Café: [x]".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named(read, content, message):
    with pytest.raises(InvalidInput, match=f"seeds.yaml.*{message}"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"Cannot read .*absent\.yaml"):
        read_seeds(tmp_path / "absent.yaml")
