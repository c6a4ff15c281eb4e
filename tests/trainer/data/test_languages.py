from itertools import permutations

import pytest

from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.errors import InvalidInput
from topicserve_trainer.api import train

# For each language: two topics, each with its seed, its clauses and a new text. All model-written.
TOPICS = {
    "de": {
        "Fußball": (
            "Tor",
            "Der Stürmer schoss zwei Tore, die Mannschaft gewann das Spiel, der Trainer lobte den "
            "Torwart, im Stadion jubelten die Fans, der Schiedsrichter pfiff ab",
            "DER STÜRMER UND SEIN TRAINER",
        ),
        "Küche": (
            "Zwiebel",
            "Die Zwiebeln in Butter anbraten, das Gemüse klein schneiden, mit Salz und Pfeffer "
            "würzen, die Suppe köcheln lassen, den Käse darüber reiben",
            "Gemu\u0308se mit „Ka\u0308se“",
        ),
    },
    "ru": {
        "Футбол": (
            "гол",
            "Нападающий забил два гола, команда выиграла матч, тренер похвалил вратаря, на "
            "стадионе ликовали болельщики, судья дал свисток",
            "Тренер и «Команда»",
        ),
        "Кухня": (
            "овощ",
            "Обжарить лук на масле, нарезать овощи, добавить соль и перец, варить суп полчаса, "
            "посыпать сыром",
            "СУП, соль и лук",
        ),
    },
    "zh": {
        "足球": (
            "世界杯",
            "前锋打进两球, 球队赢得世界杯比赛, 教练表扬了守门员, 球迷在体育场欢呼, 裁判吹响哨声",
            "守门员和教练",
        ),
        "烹饪": (
            "西红柿",
            "用黄油翻炒洋葱, 把西红柿切成小块, 加入食盐和胡椒, 小火炖汤半小时, 最后撒上奶酪",
            "洋葱炒西红柿",
        ),
    },
}


def corpus(language):
    between = "，" if language == "zh" else ", "
    return [
        between.join(chosen)
        for _, clauses, _ in TOPICS[language].values()
        for chosen in permutations(clauses.split(", "), 3)
    ]


def words(text, language):
    return Tokenizer(TokenizerRules.of_language(language)).words(text)


@pytest.mark.filterwarnings("error::UserWarning")  # As for a seed that matches no word.
@pytest.mark.parametrize("language", TOPICS)
def test_seeds_find_their_topics(tmp_path, language):
    topics = TOPICS[language]
    seeds = {name: [seed] for name, (seed, _, _) in topics.items()}
    options = {"language": language, "unlabelled_topics": 0, "device": "cpu"}
    model = train(corpus(language), "m", store=tmp_path, seeds=seeds, **options)
    rows = model.infer([text for _, _, text in topics.values()], explain=True)
    assert [row["label"] for row in rows] == list(topics)
    shown = {word for topic in model.topics for word, _ in topic.words}
    assert not shown & {"der", "die", "und", "на", "扬了"}
    if language == "zh":
        assert "西红柿" in [entry["word"] for entry in rows[1]["words"]]


def test_a_retrain_keeps_the_language(tmp_path):
    options = {"store": tmp_path, "epochs": 1, "device": "cpu"}
    train(corpus("de"), "m", language="de-AT", **options)
    assert train(corpus("de"), "m", **options).manifest.language == "de"


def test_chinese_and_japanese_become_bigrams():
    assert words("用GPT-4写代码。好", "zh-CN") == ["用", "gpt-4", "写代", "代码", "。", "好"]
    assert words("東京タワー", "ja") == ["東京", "京タ", "タワ", "ワー"]


@pytest.mark.parametrize(
    ("texts", "advice"),
    [(corpus("zh"), "Give --language zh"), (["วันนี้อากาศดีมากเราไปเที่ยวทะเลกัน"] * 9, "--language xx")],
)
def test_text_without_spaces_is_refused_and_nothing_is_published(tmp_path, texts, advice):
    with pytest.raises(InvalidInput, match=f"--language en .*{advice}"):
        train(texts, "m", store=tmp_path, device="cpu")
    assert not list(tmp_path.rglob("*.json"))


def test_a_quotation_in_another_script_is_no_reason_to_refuse():
    text = "The proverb 千里之行始于足下 says that a long journey starts with one step."
    TokenizerRules.of_language("en").check_segments([text] * 9)


@pytest.mark.parametrize(("code", "name"), [("ko", "Korean"), ("th", "Thai"), ("vi", "Vietnamese")])
def test_a_language_that_needs_a_segmenter_is_refused_by_name(code, name):
    with pytest.raises(InvalidInput, match=f"--language {code}: {name}"):
        TokenizerRules.of_language(code)
