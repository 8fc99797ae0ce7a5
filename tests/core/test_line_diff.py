from hypothesis import given
from hypothesis import strategies as st

from curricle.core.line_diff import changed_lines

LINES = st.lists(st.sampled_from("abcd "), max_size=12)


@given(LINES, LINES)
def test_the_changes_turn_one_text_into_the_other(before, after):
    lines = list(before)
    for removed, added in reversed(list(changed_lines(before, after))):
        assert before[removed] != after[added]
        lines[removed] = after[added]
    assert lines == after


def test_a_new_paragraph_is_all_that_is_shown():
    before, after = list("a b c"), list("a xy b c")
    assert [(before[old], after[new]) for old, new in changed_lines(before, after)] == [([], list("xy "))]


def test_a_large_file_shows_only_its_changed_lines():
    before = [f"Rule {n}" for n in range(20_000)]
    after = [line if n % 2 else line.upper() for n, line in enumerate(before)]
    assert [line for _, new in changed_lines(before, after) for line in after[new]] == after[::2]
