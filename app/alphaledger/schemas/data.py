"""Batches of data: what is sent with them and what comes back."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from alphaledger.schemas.base import (
    LARGEST_VALUE,
    Count,
    Identifier,
    Name,
    Number,
    Prose,
    Request,
    Serial,
    Size,
    Time,
)
from alphaledger.schemas.design import LONGEST_SEGMENT, MOST_SEGMENTS
from alphaledger.schemas.experiment import Experiment

MOST_COVARIATE_COLUMNS = 64
_HEADERS = TypeAdapter(dict[Name, Name])
Squared = Annotated[float, Field(ge=-(LARGEST_VALUE**2), le=LARGEST_VALUE**2)]


def _as_text(value: Any) -> Any:
    """Convert a value as a table's cell is converted, so that rows and summaries name a segment alike."""
    if isinstance(value, bool | int | float):
        return str(value).lower().removesuffix(".0")
    return "" if value is None else value


SegmentValue = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=LONGEST_SEGMENT), BeforeValidator(_as_text)
]


class Bucket(Request):
    """The values that fell in one histogram bucket."""

    low: Number = Field(description="The smallest value")
    high: Number = Field(description="The largest value")
    count: Size


class Summary(Request):
    """One metric in one variant. Give `mean` and `variance`, `successes`, `means` and `covariance`,
    or `histogram`."""

    variant: Name
    metric: Name
    n: Count
    units: Count | None = Field(None, description="Units assigned, where some had no value; default `n`")
    mean: Number | None = None
    variance: Squared | None = Field(None, ge=0, description="The sample variance (divided by n - 1)")
    successes: Count | None = None
    means: list[Number] | None = Field(
        None, description="In this order, where used: value, denominator, covariate, covariate denominator"
    )
    covariance: list[list[Squared]] | None = Field(None, description="The sample covariance of those columns")
    histogram: list[Bucket] | None = Field(None, description="Only for a quantile metric")
    covariates: list[Name] | None = Field(
        None,
        max_length=MOST_COVARIATE_COLUMNS,
        description="For a list of covariates: the columns that follow the value and any denominator"
        " in `means`."
        ' Default: that list. "country=DE" is the indicator of a text value, and "country=" of an empty cell',
    )
    segment: dict[Name, SegmentValue] | None = Field(
        None, max_length=MOST_SEGMENTS + 1, description="The row holds only the units with these values"
    )
    cluster: Name | None = Field(None, description="The row holds only the units of this cluster")
    open: bool | None = Field(
        None,
        description="true: these units' windows are still open, so they can show harm and nothing else."
        " They replace the open units sent before",
    )


class BatchParams(Request):
    """Where a batch belongs."""

    phase: Serial | None = Field(
        None, description="The phase in which its new units were assigned. Default: found from the times"
    )
    time: Name | None = Field(None, description="The column with the time at which each unit was assigned")
    name: Annotated[Prose, Field(max_length=1000)] | None = Field(None, description="The file's name")
    columns: str | None = Field(
        None, description='The table\'s own names for the design\'s columns, as JSON: {"unit": "user_id"}'
    )
    as_of: Time | None = Field(None, description="The time that the data runs up to")
    upload: Identifier | None = Field(None, description="An id that all parts of one upload share")
    more: bool = Field(False, description="True on every part of an upload but the last")
    part: Serial | None = Field(None, description="Its place in the upload, from 1, so that no part is lost")
    on_repeat: Literal["error", "skip"] = Field("error", description="`skip` skips exact copies of a unit")
    left_out: Count = Field(0, description="Units that the sender left out as seen in two variants")
    kept_in_first: Count = Field(0, description="Units seen in two variants, and sent in their first")
    after: Time | None = Field(None, description="The phase's watermark that this batch follows")
    until: Time | None = Field(None, description="The phase's new watermark; the old must equal `after`")

    @property
    def headers(self) -> dict[str, str]:
        """By the design's name for a column, its name in this table, where the two differ."""
        return _HEADERS.validate_json(self.columns) if self.columns else {}

    @model_validator(mode="after")
    def _validate(self) -> Self:
        try:
            headers = self.headers
        except ValidationError:
            raise ValueError('columns= takes names as JSON, such as {"unit": "user_id"}') from None
        if len(set(headers.values())) < len(headers):
            raise ValueError("columns= names one of the table's columns twice")
        if (self.more or self.part) and not self.upload:
            raise ValueError("more=true and part= need upload=ID")
        if self.after and not (self.until and self.until > self.after):
            raise ValueError("after= needs a later until=")
        if self.until and self.upload:
            raise ValueError("a batch that moves the watermark is sent whole, not as an upload")
        return self


class Receipt(BaseModel):
    batch: int
    rows: int = Field(description="The number of rows stored")
    skipped: int = Field(description="The number of exact copies that were skipped")
    experiment: Experiment


class Batch(BaseModel):
    batch: int
    kind: Literal["observations", "summaries", "restatement"]
    status: Literal["counted", "open", "voided"] = Field(description="`open`: its upload has more to come")
    rows: int
    skipped: int
    phase: int
    key: str | None
    upload: str | None
    as_of: datetime | None
    until: datetime | None
    voided: str | None = Field(description="Why it was voided, if it was")
    by: str | None = Field(None, description="Who sent it; null if that is from before 0.3.0, or from events")
    name: str | None = Field(None, description="The name of its file, if the sender gave one")
    created_at: datetime


class Voiding(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"reason": "Exported from staging"}]})

    reason: Prose = Field(min_length=1)
