"""A whole case: four contests in South Carolina, from the file to a Word report with two plans.

The proposed plan only illustrates the call: it moves all of Sumter County to district 5.
"""

import time

import pandas as pd

import sm_ei
from benchmarks.common import get_data_path

# fmt: off
source = get_data_path("working", "south_carolina.csv")
data = pd.read_csv(source, dtype={"GEOID20": str}).set_index("GEOID20")
contests = {"Governor": "R_mcmaster + D_smith + other_gov", "Treasurer": "R_loftis + D_glenn + other_tres",
            "Secretary of State": "R_hammond + D_whittenburg + other_sos",
            "Attorney General": "R_wilson + D_anastopoulo + other_atg"}
models = {name: sm_ei.ei(f"{votes} ~ black + white", data, "total_vap", abstain="rest", mismatch="rescale")
          for name, votes in contests.items()}
labels = {name: f"{name[2:].title()} ({name[0]})" for name in data.filter(regex="^[RD]_")}
labels |= dict.fromkeys(data.filter(regex="^other_"), "Others") | {"R_mcmaster": "McMaster (R)"}
labels |= {"black": "Black", "white": "White", "total_vap": "the voting-age population"}
plans = {"Enacted": data["District"], "Proposed": data["District"].mask(data.index.str[:5] == "45085", 5)}
path = sm_ei.report(sm_ei.fit_many(models, rng=0), "south_carolina.docx", labels=labels, plan=plans)
# fmt: on
print(f"Wrote {path} in {time.process_time():.1f} s of CPU, imports included.")
