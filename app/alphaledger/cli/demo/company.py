"""The demo's made-up online shop: its metrics, and the true effects of its experiments.

Only the truth is stated here. Every verdict is the service's own, on data drawn from it.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class DemoMetric:
    """How a metric is designed, and how one unit's value is distributed: Bernoulli, or else log-normal.

    If it is in the library, a unit with a value other than 0 has one such event.
    """

    mean: float
    design: dict[str, Any]
    spread: float = 0.0  # The standard deviation of the logarithm.


def _guardrail(better: str, **margin: float) -> dict[str, Any]:
    return {"role": "guardrail", "better": better, "margin": margin}


LIBRARY: dict[str, dict[str, Any]] = {
    "clicked_result": {
        "description": "Opened one of the search results",
        "event": "result_clicked",
        "window": "20s",
        "format": "percent",
    },
    "seconds_to_results": {
        "description": "From the last key pressed to the results on the screen",
        "event": "results_shown",
        "value": "seconds",
        "aggregate": "sum",
        "window": "20s",
        "better": "lower",
    },
}
RATE = {"type": "proportion"}
METRICS = {
    "purchased": DemoMetric(0.112, RATE),
    "added_to_cart": DemoMetric(0.31, RATE),
    "signed_up": DemoMetric(0.18, RATE),
    "returned_in_7d": DemoMetric(0.42, RATE),
    "revenue": DemoMetric(7.4, {}, 1.3),
    "pages_viewed": DemoMetric(6.2, {}, 0.7),
    "contacted_support": DemoMetric(0.021, RATE | {"better": "lower"}),
    "load_time_ms": DemoMetric(840, _guardrail("lower", relative=0.03), 0.5),
    "unsubscribed": DemoMetric(0.024, RATE | _guardrail("lower", absolute=0.006)),
    "payment_failed": DemoMetric(0.03, RATE | _guardrail("lower", absolute=0.008)),
    "clicked_result": DemoMetric(0.34, {"use": "clicked_result"}),
    "seconds_to_results": DemoMetric(
        1.9, {"use": "seconds_to_results"} | _guardrail("lower", relative=0.05), 0.4
    ),
    "p95_latency_ms": DemoMetric(210, {"type": "quantile", "quantile": 0.95, "better": "lower"}, 0.45),
}


@dataclass(frozen=True)
class Story:
    """One experiment of the demo, with its true effects."""

    id: str
    description: str
    team: str
    started: float  # Days ago.
    days: int  # The days of data so far.
    daily: int  # Units a day.
    lifts: dict[str, float | tuple[float, ...]]  # By metric, the primary first; a tuple goes by treatment.
    treatments: tuple[str, ...] = ("treatment",)
    design: dict[str, Any] = field(default_factory=dict)
    ending: dict[str, Any] | None = None  # The finalization, if it has ended.
    live: int = 0  # Units in each batch that arrives while the demo runs.
    ramp: dict[int, list[float]] = field(default_factory=dict)  # The weights from each day on.
    lost: float = 0.0  # The share of the treatment's units that never gets logged.

    @property
    def has_events(self) -> bool:
        return any(name in LIBRARY for name in self.lifts)


OWNERS = {"Checkout": "Dana Okafor", "Growth": "Mateo Lind", "Search": "Priya Raman", "Platform": "Jun Sato"}
LEDGERS: list[dict[str, Any]] = [{"name": "pricing-estimates", "controls": "fcr", "alpha": 0.1}]


def _past(id: str, description: str, team: str, started: int, metric: str, lift: float) -> Story:
    lifts: dict[str, float | tuple[float, ...]] = {metric: lift, "load_time_ms": 0, "revenue": lift / 2}
    return Story(id, description, team, started, 7, 9000, lifts, design={"planned_units": 63_000}, ending={})


# fmt: off
STORIES = [
    _past("guest-checkout", "Buy without an account", "Checkout", 96, "purchased", 0.15),
    _past("hero-video", "A video in place of the home page's photo", "Growth", 91, "signed_up", 0),
    _past("bigger-thumbnails", "Three results a row, not four", "Search", 85, "added_to_cart", 0.005),
    _past("trust-badges", "Payment logos under the pay button", "Checkout", 80, "purchased", 0),
    _past("typo-tolerance", "Search forgives one wrong letter", "Search", 73, "added_to_cart", 0.08),
    _past("exit-popup", "Offer 5% to visitors who are leaving", "Growth", 66, "returned_in_7d", -0.06),
    _past("sticky-cart", "The cart stays in view while scrolling", "Checkout", 60, "purchased", 0.01),
    _past("social-sign-in", "Sign up with an existing account", "Growth", 54, "signed_up", 0.12),
    _past("infinite-scroll", "Results load as you scroll", "Search", 47, "added_to_cart", 0),
    Story(
        "delivery-dates", "Show the delivery date on product pages", "Checkout", 41, 6, 8000,
        {"purchased": 0.02, "revenue": 0}, design={"planned_units": 120_000},
        ending={"invalid": "The purchase event fired twice on Android from day three"},
    ),
    Story(
        "podcast-ads", "A regional holdout, analysed by the marketing team", "Growth", 38, 14, 0, {},
        design={"feed": "external"}, ending={"p_value": 0.0004},
    ),
    Story(
        "free-shipping-threshold", "How much free shipping from $35 moves revenue", "Growth", 33, 12, 6000,
        {"revenue": 0.05, "purchased": 0.06}, ("from_35",), {"ledger": "pricing-estimates"}, {"report": True},
    ),
    Story(
        "aa-check", "Both groups see the same shop, to check the pipeline", "Platform", 29, 10, 5000,
        {"purchased": 0, "revenue": 0}, ("same",), {"ledger": None}, {},
    ),
    Story(
        "wishlist-button", "A heart on every product tile", "Search", 24, 14, 4000,
        {"returned_in_7d": 0.003, "added_to_cart": 0}, ("heart",), {"max_units": 56_000},
    ),
    Story(
        "image-cdn", "Serve product photos from the new CDN", "Platform", 19, 10, 5000,
        {"p95_latency_ms": -0.09, "pages_viewed": 0.02}, ("new_cdn",), ending={},
    ),
    Story(
        "payments-v2", "Ramp up the new payment provider", "Platform", 15, 15, 5000,
        {"payment_failed": -0.03, "load_time_ms": -0.005}, ("provider_v2",),
        ramp={0: [90, 10], 4: [75, 25], 9: [50, 50]},
    ),
    Story(
        "daily-digest", "Email new arrivals every day, not every week", "Growth", 14, 14, 4000,
        {"returned_in_7d": 0.06, "unsubscribed": 0.55, "revenue": 0.02},
        ("daily",), {"planned_units": 80_000},
    ),
    Story(
        "app-banner", "Invite mobile visitors to install the app", "Growth", 13, 9, 5000,
        {"signed_up": 0.03, "load_time_ms": 0}, ("banner",), {"planned_units": 90_000}, lost=0.07,
    ),
    Story(
        "search-ranking", "Three ways to rank search results", "Search", 12, 12, 9000,
        {"added_to_cart": (0.085, 0.01, -0.08), "load_time_ms": -0.01, "revenue": (0.05, 0, -0.04)},
        ("semantic", "best_sellers", "newest_first"), {"planned_units": 160_000},
    ),
    Story(
        "product-reviews", "Reviews above the fold on product pages", "Search", 10, 10, 4500,
        {"purchased": 0.035, "load_time_ms": 0.01, "revenue": 0.02, "pages_viewed": -0.03},
        ("reviews_first",), {"planned_units": 140_000}, live=12,
    ),
    Story(
        "one-page-checkout", "Address, delivery and payment on a single page", "Checkout", 21, 21, 4200,
        {"purchased": 0.095, "load_time_ms": 0.002, "revenue": 0.07, "contacted_support": -0.05},
        ("one_page",), {"planned_units": 100_000}, live=12,
    ),
    Story(
        "gift-wrap", "Offer gift wrapping in the cart", "Checkout", 0.1, 0, 0,
        {"revenue": 0, "purchased": 0}, ("offered",), {"planned_units": 200_000},
    ),
    Story(
        "flash-sale-timer", "A countdown on the sale, sped up: watch it live", "Growth", 0, 0, 0,
        {"added_to_cart": 0.11, "load_time_ms": 0, "revenue": 0.04},
        ("countdown",), {"planned_units": 30_000}, live=400,
    ),
    Story(
        "search-suggestions", "Suggestions as you type, from raw events: watch it live", "Search", 0, 0, 0,
        {"clicked_result": 0.09, "seconds_to_results": 0},
        ("suggestions",), {"feed": "events", "lateness": "5s", "planned_units": 20_000}, live=300,
    ),
]
# fmt: on
