import doctest
import re
from pathlib import Path

import pytest

import pointsparse as ps

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = {
    path: path.read_text("utf-8") for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
}


@pytest.mark.parametrize("page", ["engine.md", "porting.md"])
def test_examples_print_what_the_page_shows(page):
    examples = "\n".join(
        re.findall(r"```pycon\n(.*?)```", PAGES[CHECKOUT / "docs" / page], re.DOTALL)
    )
    test = doctest.DocTestParser().get_doctest(examples, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 5
    assert not failed


@pytest.mark.parametrize(
    "module",
    [ps, ps.nn, ps.nn.functional, ps.optim, ps.sparse, ps.sparse.nn, ps.sparse.nn.functional],
)
def test_every_public_name_is_documented(module):
    code = " ".join(re.findall(r"`([^`\n]+)`", "\n".join(PAGES.values())))
    assert set(module.__all__) <= set(re.findall(r"\w+", code))


def test_links_lead_to_files():
    links = [
        (page, link)
        for page, text in PAGES.items()
        for link in re.findall(r"\]\(([^):#]+)[)#]", text)
    ]
    assert len(links) > 7
    assert [link for page, link in links if not (page.parent / link).is_file()] == []
