import pytest

import sm_ei
from tests.reporting.readers import Page, read
from tests.screening.forensics.test_results import CLEAN, copy_share, run_forensics
from tests.tiers import mark_slow_except

REGION = "=1+1 <script>$x$"


@pytest.mark.parametrize("suffix", mark_slow_except([".html", ".docx", ".xlsx"], ".html"))
def test_report_states_patterns_of_screen_and_forensics(suffix, tmp_path):
    data = CLEAN[:400].replace({"region": {"east": REGION}})
    data = copy_share(data, data["region"] == REGION)
    forensics = run_forensics(data, "region")
    fits = {"Screen": sm_ei.screen("votes ~ 1", data, "cast"), "Forensics": forensics}
    path = sm_ei.report(fits, tmp_path / f"report{suffix}", labels={"votes": "Lee"})
    report, observed = read(path), forensics.get_spikes()["observed"][0]
    for name in ("Lee", "share"):
        assert f"{observed} tested units report 62.2% for {name}" in report.text
    row = report.tables["The flagged tests of the regions"][1]
    assert list(row[:3]) == [REGION, "share", "62.2%"]
    assert suffix != ".html" or (report.picture_count == 4 and "script" not in Page(path).tags)


def test_report_states_patterns_once_for_the_same_counts(tmp_path):
    data = copy_share(CLEAN[:400], CLEAN[:400]["region"] == "east")
    screen = sm_ei.screen("votes ~ 1", data, "cast", "region")
    fits = {"Screen": screen, "Forensics": run_forensics(data, "region")}
    text = read(sm_ei.report(fits, tmp_path / "report.html")).text
    assert "report 62.2% for share" in text
    assert "report 62.2% for votes" not in text
