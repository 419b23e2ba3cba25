"""The layout and the escaping of a summary table in each format."""

import pandas as pd

from sm_ei.base.summary import Table

FRAME = pd.DataFrame({"50%": ["-1.5", "=1+1"]}, pd.Index(["a_$$", "[<b>]"], name="unit"))
TABLE = Table.from_frame("<T> & _", FRAME)


def test_as_text_aligns_labels_left_and_values_right():
    title, *lines = TABLE.as_text().splitlines()
    assert title.strip() == "<T> & _"
    assert lines == [
        "=" * 78,
        "unit" + "50%".rjust(74),
        "-" * 78,
        "a_$$" + "-1.5".rjust(74),
        "[<b>]" + "=1+1".rjust(73),
        "=" * 78,
    ]


def test_as_latex_escapes_each_cell_once():
    assert [" ".join(line.split()) for line in TABLE.as_latex_tabular().splitlines()] == [
        r"\begin{center}",
        r"\textbf{\textless{}T\textgreater{} \& \_}\par",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"unit & 50\% \\",
        r"\midrule",
        r"a\_\$\$ & -1.5 \\",
        r"{[}\textless{}b\textgreater{}{]} & =1+1 \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{center}",
    ]


def test_as_csv_quotes_formulas_but_not_negative_numbers():
    assert TABLE.as_csv().splitlines()[2:] == ["a_$$,-1.5", "[<b>],'=1+1"]
