"""The values that options accept. They live here so that `--help` loads nothing heavy."""

from typing import Literal

LossName = Literal["hinge", "squared-hinge", "squared", "logistic", "exponential", "modified-huber", "sigmoid"]
LearnerName = Literal["linear", "kernel", "boost", "scorecard", "auto"]
MethodName = Literal["surrogate", "regression", "two-stage", "auto"]
Transform = Literal["rank", "standard", "none"]
KernelName = Literal["rbf", "polynomial"]
MissingOutcome = Literal["error", "zero", "drop"]
DateOrder = Literal["dmy", "mdy"]
DATE_ORDER_WORDS: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first"}
SqlDialect = Literal["duckdb", "postgres", "sqlite", "spark"]
ScenarioName = Literal["donors", "loans", "payments", "campaign", "ring", "gaussian", "heavy-tails", "margin"]
MOST_SKIPPED_ROWS, MOST_THREADS = 10**6, 1024
