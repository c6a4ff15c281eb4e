"""The sample corpus, with names that a page or a chart could take for markup."""

from dataclasses import replace

LABELS = {
    "Sports": "</script><b>x</b>",
    "Business": "$x$ &amp; %{y}",
    "Science": "科学と技術",
    "Health": "الصحة (2024)",
    "Food": "Rindfleischetikettierungsüberwachungsaufgabenübertragungsgesetz" * 3,
    "Travel": "007",
}
AUTHORS = {
    "Renée Simmerdown": "<img src=x onerror=alert(1)>",
    "Cosmo Lobbington": '<a href="#x">A</a><br>B',
    "Milo Sniffleby": "שרה כהן",
    "Penny Ledgerwick": "{{ 7 * 7 }} <!--",
    "Ada Quillfeather": "山田 太郎",
}


def awkward(sample):
    return [
        replace(
            document,
            id=f'"><u>{document.id}',
            text=f"<s>{document.text}",
            labels=tuple(LABELS[label] for label in document.labels),
            authors=tuple(AUTHORS.get(author, author) for author in document.authors),
        )
        for document in sample
    ]
