"""What the names of columns and variants usually mean. The readout lists each guess based on them."""

import re


def words(name: str) -> list[str]:
    """Split a name into lower-case words: user_id, userID and "User Id" all give ["user", "id"]."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class Vocabulary:
    """A set of word stems, each of which also matches with a common English ending."""

    def __init__(self, stems: str, endings: str = "s|es|d|ed|led|ing") -> None:
        self._word = re.compile(f"(?:{'|'.join(stems.split())})(?:{endings})?")

    def __contains__(self, word: str) -> bool:
        return bool(self._word.fullmatch(word))

    def any_of(self, name: str) -> bool:
        return any(word in self for word in words(name))

    def all_of(self, name: str) -> bool:
        return bool(found := words(name)) and all(word in self for word in found)


# The column of variants, and its values.
VARIANT = Vocabulary("variant variante variation arm treatment treat ab assignment")
GROUP = Vocabulary("group gruppe groupe grupo bucket condition cell")
EXPERIMENT = Vocabulary("test experiment experimental exp")
LABEL = Vocabulary("id name key label")
PERHAPS_VARIANT = Vocabulary("version segment cohort test experiment exp control holdout is in")
CONTROL = Vocabulary("control ctrl ctl kontrolle baseline holdout placebo untreated")
PERHAPS_CONTROL = Vocabulary("original default current existing old legacy")
ABSENCE = Vocabulary("no not non none without off false free")
TREATMENT = Vocabulary("treatment treat test variant variation experiment new exposed challenger")

# Ids.
PERSON = Vocabulary(
    "unit user visitor customer client player member account subscriber patient participant subject person"
    " device cookie anonymous distinct"
)
ID = Vocabulary("id uid uuid guid key hash email number no nr")
COUNTING = {"n", "num", "number", "of", "total", "unique"}
CLUSTER = Vocabulary(
    "cluster school class classroom teacher store shop branch location site market city village district"
    " clinic hospital ward team office company organisation organization org workspace tenant household geo"
)
EVENT = Vocabulary("order session event transaction request visit click impression row index unnamed")

# Numbers that are no outcome.
EARLIER = Vocabulary("pre prior before previous prev past baseline history historical age tenure recency")
DESCRIPTIVE = Vocabulary(
    "zip postcode gender sex male female lat lon latitude longitude country region mobile newbie code version"
    " index unnamed row platform device browser os channel plan city language type"
)
# Without endings: "hour" is a moment, and "hours" an amount.
MOMENT = Vocabulary("timestamp ts date datetime epoch at year month week weekday day hour", endings="")
EXPOSURE = Vocabulary("exposure expose assignment assign enrol enrolment enrollment")

# Tables whose rows are totals, orders or events rather than units.
PERIOD = Vocabulary("date day week month", endings="")
TRAFFIC = Vocabulary("impression view pageview visit session click")
ORDER = Vocabulary("order transaction invoice purchase receipt booking basket")
PAYMENT = Vocabulary("revenue spend spent sale gmv")
MONEY = Vocabulary("revenue spend spent sale gmv amount total price profit earning cost value")
DURATION = Vocabulary("time second minute hour")
BUYING = Vocabulary("convert conversion purchase bought buy buyer paid order")
ACTION = Vocabulary("event action activity interaction")

# Outcomes.
TOTAL = Vocabulary(
    "revenue spend spent sale amount value total sum count profit gmv quantity qty item order purchase click"
    " view pageview visit session impression booking cost refund error crash minute round gameround"
)
AVERAGE = Vocabulary("latency ms rating score rate avg average mean nps csat ttfb lcp load pct percent")
GOOD = Vocabulary(
    "convert conversion retention retain revenue spend spent sale purchase paid bought order click visit"
    " signup subscribe success profit gmv booking rating engagement active activate complete view pageview"
)
# More of these is better too, but they may also date from before the test.
WELCOME = Vocabulary(
    "enrol enrolment enroll enrollment renew renewal register registration download install pass"
)
BAD = Vocabulary(
    "latency crash error churn refund bounce unsubscribe unsub complaint cancel cancellation fail failure"
    " abandon abandonment timeout delay lag wait load cost fraud chargeback ttfb lcp defect uninstall"
    " dropoff dropout spam lost loss death died bug"
)
EITHER_WAY = Vocabulary(
    "time duration second sec ms minute return rank position step price discount ticket call exit"
)


def is_outcome(name: str) -> bool:
    return any(kind.any_of(name) for kind in (GOOD, BAD, TOTAL, AVERAGE))
