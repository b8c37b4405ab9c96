import pytest

from tests.verdicts.author import Author


@pytest.fixture
def author(cli, server, hosted, tmp_path):
    return Author(cli, server, hosted, tmp_path / "skills")


@pytest.fixture
def careless(author):
    """The baseline, of ten cases. The skill has since lost one check in thirty."""
    author.cases(10)
    first = author.run("--only", "tasks")
    author.edit(" Never name the customer.")
    return first
