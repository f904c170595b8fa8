"""The paper's Table 2 and its regression trees, over many seeds.

python benchmarks/paper_statistics.py
"""

import pandas as pd

import chanest_xr as cx

SEEDS = range(20)


def figures(pipeline, seed):
    analysis = cx.analyze(cx.Recipe.load(pipeline, {"seed": seed}))
    assert not analysis.failed_checks
    found = analysis.summary.loc["nmse_db", ["mean", "std", "p5", "p50", "p95"]].to_dict()
    found |= {
        "correlation": analysis.summary.loc["correlation", "mean"],
        "linear": analysis.summary.loc["nmse", "mean"],
    }
    return found | analysis.predictability.scores.loc["ensemble"].to_dict()


if __name__ == "__main__":
    print(pd.DataFrame({name: figures(name, 42) for name in ("chanest_fr3_paper", "chanest_fr3")}).round(3))
    print(pd.DataFrame([figures("chanest_fr3_paper", seed) for seed in SEEDS]).describe().round(3).to_string())
