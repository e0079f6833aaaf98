"""The model file's format, key by key. docs/model-format.md says what each part means.

Nothing outside this package uses these classes, so the working ones can change freely. A change here is a
change of format: once a format is released, it takes a new version and a migration.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

VERSION = 2

Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(gt=0, le=1)]

StoredMethod = Literal["surrogate", "regression", "two-stage"]
StoredLearner = Literal["linear", "kernel", "boost", "scorecard"]
StoredLoss = Literal["hinge", "squared-hinge", "squared", "logistic", "exponential", "modified-huber", "sigmoid"]
StoredTransform = Literal["rank", "standard", "none"]
StoredKernelName = Literal["rbf", "polynomial"]


class _Part(Struct, forbid_unknown_fields=True, kw_only=True):
    """A key that this release does not know might change the decisions, so it is refused."""


class StoredCellTexts(_Part):
    tp: str
    fp: str
    fn: str
    tn: str


class StoredPrices(_Part):
    tp: float
    fp: float
    fn: float
    tn: float


class StoredCosts(_Part):
    form: Literal["value", "cost", "label", "matrix"]
    outcome: str  # An expression, like the costs.
    gamma: str | None
    cost: str | None
    matrix: StoredCellTexts | None
    positive: str | None
    negative: str | None
    weight: str | None
    missing_outcome: Literal["error", "zero", "drop"]
    known_afterwards: tuple[str, ...]


class StoredSettings(_Part):
    method: StoredMethod | Literal["auto"] | None
    learner: StoredLearner | Literal["auto"] | None
    loss: StoredLoss | None
    penalty: Positive | None
    intercept: bool
    transform: StoredTransform
    kernel: StoredKernelName | None
    kernel_width: Positive | None
    cv: Count
    seed: Count
    group: str | None
    time: str | None
    increasing: tuple[str, ...]
    decreasing: tuple[str, ...]


class StoredFeature(_Part):
    name: str
    kind: Literal["number", "category", "date"]
    levels: tuple[str, ...]
    date_order: Literal["dmy", "mdy"] | None
    offset: Annotated[float, Meta(ge=-1e30, le=1e30)]
    date_part: Literal["month", "weekday", "hour"] | None


class StoredHabits(_Part):
    separator: str | None
    unnamed_columns: Annotated[int, Meta(ge=1)] | None


class StoredIgnored(_Part):
    name: str
    reason: str


class StoredIngredient(_Part):
    method: StoredMethod
    learner: StoredLearner
    loss: StoredLoss | None
    share: Share
    penalty: Positive | None


class StoredInfluence(_Part):
    name: str
    importance: NotNegative
    direction: str


class StoredFixedPrices(_Part):
    cells: list[Literal["tp", "fp", "fn", "tn"]]
    columns: dict[str, float | str]


class StoredSeenRows(_Part):
    fingerprints: list[Count]
    limit: Count
    total: Count
    chance_share: Annotated[float, Meta(ge=0, le=1)]


class StoredTraining(_Part):
    rows: Count
    mean_stake: Positive
    event: str
    ingredients: list[StoredIngredient]
    objective: float | None
    duality_gap: NotNegative | None
    usual_prices: StoredPrices
    base_score: float
    influences: list[StoredInfluence]
    directions_hold: bool
    sample_rows: Count | None
    fixed_prices: StoredFixedPrices


class StoredHistogram(_Part):
    edges: list[float]
    counts: list[list[NotNegative]]


class StoredHistograms(_Part):
    features: list[StoredHistogram]
    score: StoredHistogram
    dates: dict[str, list[Annotated[float, Meta(ge=-1e6, le=3e6)]]]


class StoredSlots(_Part):
    feature: Count
    code_count: Count
    common_codes: list[Count]


class StoredEncoder(_Part):
    transform: StoredTransform
    numbers: list[Count]
    fill: list[float]
    centre: list[float]
    scale: list[Positive]
    clip: Positive
    knots: list[list[float]]
    ranks: list[list[float]]
    slope_share: Share
    with_gaps: list[Count]
    categories: list[StoredSlots]
    typical: list[float]


class StoredConstant(_Part, tag="constant"):
    value: float


class StoredLinear(_Part, tag="linear"):
    encoder: StoredEncoder
    coefficients: list[float]
    intercept: float


class StoredKernel(_Part, tag="kernel"):
    encoder: StoredEncoder
    kernel: StoredKernelName
    width: Positive
    degree: Annotated[int, Meta(ge=1, le=10)] | None
    landmarks: list[list[float]]
    coefficients: list[float]
    intercept: float


class StoredSplits(_Part):
    feature: list[Count]
    first: list[Count]
    middle: list[Count]
    end: list[Count]
    threshold: list[float]
    missing_left: list[Literal[0, 1]]


class StoredForest(_Part, tag="forest"):
    base: float
    categories: list[StoredSlots]
    leaf_counts: list[Count]
    leaf_values: list[float]
    leaf_rows: list[Count]
    splits: StoredSplits
    left_slots: list[list[Count]]


Points = Annotated[int, Meta(ge=-(10**9), le=10**9)]


class StoredNumberBins(_Part, tag="number"):
    feature: Count
    cuts: list[float]
    offset: float


class StoredLevelBins(_Part, tag="levels"):
    feature: Count
    codes: list[list[Count]]
    bin_of_others: Count


class StoredCardColumn(_Part):
    bins: StoredNumberBins | StoredLevelBins
    points: list[Points]
    shares: list[Annotated[float, Meta(ge=0, le=1.001)]]


class StoredCard(_Part, tag="card"):
    base_points: Points
    columns: list[StoredCardColumn]
    at_zero: float
    per_point: float


class StoredShared(_Part, tag="shared"):
    """A function that has come before. They are numbered from 0 in the schema's order, without the constants."""

    number: Count


StoredFunction = StoredConstant | StoredLinear | StoredKernel | StoredForest | StoredCard | StoredShared


class StoredGainMap(_Part):
    scores: list[float]
    gains: list[float]


class StoredAmount(_Part):
    function: StoredFunction
    centre: float
    scale: NotNegative
    low: float
    high: float


class StoredRange(_Part):
    low: float
    mean: float
    high: float


class StoredPossibleGains(_Part):
    if_positive: StoredRange
    if_negative: StoredRange
    one_sided_chance: Annotated[float, Meta(ge=0, le=1)]


class StoredKnownStakes(_Part, tag="known"):
    pass


class StoredEstimatedStakes(_Part, tag="estimated"):
    if_acting: tuple[NotNegative, NotNegative, NotNegative]
    if_not_acting: tuple[NotNegative, NotNegative, NotNegative]


StoredStakes = StoredKnownStakes | StoredEstimatedStakes


class StoredSurrogate(_Part, tag="surrogate"):
    function: StoredFunction
    gain_map: StoredGainMap
    stakes: StoredStakes | None
    possible: StoredPossibleGains | None


class StoredRegression(_Part, tag="regression"):
    gain: StoredAmount
    possible: StoredPossibleGains | None


class StoredTwoStage(_Part, tag="two-stage"):
    log_odds: StoredFunction
    if_positive: StoredAmount
    if_negative: StoredAmount


class StoredCausedGain(_Part, tag="caused"):
    log_odds: StoredFunction
    if_positive: StoredAmount
    if_negative: StoredAmount
    idle_shift: StoredAmount
    on_chance: StoredAmount
    on_positive_amount: StoredAmount
    on_negative_amount: StoredAmount


StoredGainScorer = StoredRegression | StoredTwoStage | StoredCausedGain


class StoredAverage(_Part, tag="average"):
    members: list[StoredGainScorer]
    shares: tuple[Share, ...]


StoredScorer = StoredSurrogate | StoredGainScorer | StoredAverage


class StoredAction(_Part):
    name: Annotated[str, Meta(min_length=1)]
    costs: StoredCosts
    training: StoredTraining
    scorer: StoredScorer


class StoredTreatment(_Part):
    column: str
    control: str
    control_value: str
    propensity: str | None
    time_is_a_number: bool
    caveats: tuple[str, ...]


class StoredFile(_Part):
    name: str
    rows: Count | None
    sha256: str | None


class StoredPeriod(_Part):
    column: str
    kind: Literal["number", "date"]
    date_order: Literal["dmy", "mdy"] | None
    first: str
    last: str


class StoredProvenance(_Part):
    files: list[StoredFile]
    period: StoredPeriod | None
    command: tuple[str, ...]
    version: str


class StoredModel(_Part):
    """The whole file, but for the keys that `file.py` puts first."""

    otherwise: Annotated[str, Meta(min_length=1)] | None
    treatment: StoredTreatment | None
    settings: StoredSettings
    level_rule: Count
    features: list[StoredFeature]
    ignored: list[StoredIgnored]
    habits: StoredHabits
    provenance: StoredProvenance | None
    seen_rows: StoredSeenRows | None
    histograms: StoredHistograms
    actions: Annotated[list[StoredAction], Meta(min_length=1)]
