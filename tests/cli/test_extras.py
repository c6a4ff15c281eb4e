import pytest

from topicserve_cli.extras import advice_on_missing


@pytest.mark.parametrize(
    ("module", "command", "extras"),
    [
        ("cyclopts", "serve", "[cpu]"),
        ("cyclopts", "train", "[cpu,train]"),
        ("plotly.io", "report", "[cpu,train]"),
        ("torch", "label", "[cpu,label]"),
        ("transformers", "train", "[cpu,train,label]"),
        ("ray", "infer", "[cpu,ray]"),
    ],
)
def test_the_advice_names_every_extra_that_the_command_needs(module, command, extras):
    assert extras in advice_on_missing(module, command).replace("[gpu", "[cpu")
