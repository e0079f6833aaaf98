"""python -m benchmarks [--data FOLDER] [NAME ...]"""

import argparse
import platform
from pathlib import Path

from benchmarks import (
    campaigns,
    cluster,
    commands,
    experiments,
    histories,
    incremental_intervals,
    intervals,
    money,
    rules,
    scoring,
    solvers,
    sql,
    statistics,
)
from benchmarks.data import FOLDER
from edcli import parallel

BENCHMARKS = {
    "caused-profit": experiments.incremental_profit,
    "scorecard": money.scorecard,
    "rules": rules.rules,
    "rule-search": rules.rule_search,
    "text": rules.text,
    "savings": money.savings,
    "hinge": solvers.hinge,
    "logistic": solvers.logistic,
    "fit": commands.fit,
    "few-rows": commands.few_rows,
    "trees": scoring.trees,
    "predict": scoring.predict,
    "one-row": scoring.one_row,
    "budgets": scoring.budgets,
    "amounts": scoring.money_amounts,
    "reasons": scoring.reasons,
    "segments": scoring.segments,
    "start-up": scoring.start_up,
    "trickle": scoring.trickle,
    "large": commands.large,
    "cluster": cluster.cluster,
    "cluster-default-fit": cluster.default_fit,
    "solver-traffic": cluster.solver_traffic,
    "wide": commands.wide,
    "default-fit": money.default_fit,
    "monotone": money.monotone,
    "sample-cost": money.sample_cost,
    "sql": sql.sql,
    "experiment-fit": experiments.experiment_fit,
    "caused-coverage": incremental_intervals.incremental_coverage,
    "no-effect": incremental_intervals.no_effect,
    "campaign-coverage": campaigns.campaign_coverage,
    "refits": campaigns.refits,
    "featuretools": histories.featuretools,
    "log-predict": histories.log_predict,
    "log-cluster": histories.log_cluster,
    "log-growth": histories.log_growth,
    "coverage": statistics.coverage,
    "lead-coverage": intervals.lead_coverage,
    "noise": statistics.noise,
    "ring": statistics.ring,
    "drift": statistics.drift,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="the folder with the public data sets; without it, all is simulated")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
print(f"{platform.machine()}, {parallel.available()} cores, Python {platform.python_version()}")
FOLDER.mkdir(parents=True, exist_ok=True)
for name in arguments.names or BENCHMARKS:
    for line in BENCHMARKS[name](arguments.data):
        print(f"{name}: {line}", flush=True)
