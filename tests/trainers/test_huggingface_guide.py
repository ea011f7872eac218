"""Follows the README and the Hugging Face guide. They download distilgpt2."""

import pytest
from transcripts import follow

GUIDE = "docs/guides/huggingface.md"


@pytest.mark.parametrize("page", ["README.md", GUIDE])
def test_the_commands_print_what_the_page_shows(box, environment, page):
    box.env |= environment("huggingface") | {"HF_HUB_OFFLINE": "0"}
    follow(box, page, files_from=[GUIDE])
