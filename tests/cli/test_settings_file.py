from pathlib import Path

import pytest
from cyclopts import App, Parameter

from topicserve_cli.commands.train import train
from topicserve_cli.settings_file import apply_settings_file
from topicserve_core.errors import InvalidInput


@pytest.fixture
def parse(tmp_path):
    """The arguments that `topicserve train` gets, given this file and these flags."""

    def parse(content, *flags):
        (path := tmp_path / "settings.yaml").write_text(content, newline="")
        app = App(config=apply_settings_file, default_parameter=Parameter(negative=()))
        app.command(train)
        line = ["train", "corpus.csv", "--settings", str(path), *flags]
        return app.parse_args(line, exit_on_error=False)[1].kwargs

    return parse


def test_any_flag_is_a_key_and_a_flag_that_is_given_wins(parse, tmp_path):
    content = (
        "name: 2024\nlanguage: no\ntopics: 20\nepochs: 5\npromote: yes\nignore_labels: false\n"
        "text-column: [007, 'Body, part 2']\nseeds: seeds.yaml\nstore: s3://bucket\nmodel:\n"
    )
    given = parse(content, "--topics", "30")
    assert given.pop("reading").text_column == ("007", "Body, part 2")
    assert given == {
        "name": "2024",
        "language": "no",
        "topics": 30,
        "epochs": 5,
        "promote": True,
        "ignore_labels": False,
        "seeds": tmp_path / "seeds.yaml",
        "store": "s3://bucket",
        "settings": tmp_path / "settings.yaml",
    }


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffrandom-seed: 3\r\nseeds: /a.yaml\r\n\r\n",
        "# Ours\nRandom Seed:\t3\n--seeds: '/a.yaml'",
        '{\n\t"random_seed": 3,\n\t"seeds": "/a.yaml",\n\t"topics": null\n}',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(parse, content):
    given = parse(content, "--name", "m")
    assert (given["random_seed"], given["seeds"]) == (3, Path("/a.yaml"))
    assert "topics" not in given


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: m\ntopcs: 3", "line 2: .* no setting 'topcs'. Did you mean 'topics'"),
        ("settings: other.yaml", "no setting 'settings'"),
        ("random_seed: 1\nrandom-seed: 2", "line 2: 'random-seed' is given twice"),
        ("topics: many", "line 1: 'topics' cannot be 'many'"),
        ("promote: perhaps", "'promote' cannot be 'perhaps'"),
        ("backbone: scolar", "Give one of dvae, .*Did you mean 'scholar'"),
        ("topics: [1, 2]", "takes one value"),
        ("text-column: {a: b}", "takes a value, or a list"),
        ("topics = 20", "like `topics: 20`"),
    ],
)
def test_a_mistake_is_named(parse, content, message):
    with pytest.raises(InvalidInput, match=f"settings.yaml.*{message}"):
        parse(content)
