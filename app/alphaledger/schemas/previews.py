"""What a change would do, and whether the caller may make it. Asking stores nothing."""

from typing import Literal

from pydantic import BaseModel, Field

from alphaledger.errors import Code
from alphaledger.schemas.experiment import Decision
from alphaledger.schemas.headline import Headline
from alphaledger.schemas.token import Scope

FileKind = Literal["observations", "summaries", "exposures"]


class Access(BaseModel):
    name: str = Field(description="The person, or else the name of the company's token")
    person: bool
    teams: list[str] = Field(description="A person's teams")
    token: str | None = Field(description="The id of the token or session")
    scope: Scope
    ledgers: list[str] | None = Field(description="The only ledgers that it may use; null for all")
    max_body_bytes: int = Field(description="The largest table that one request may hold")


class FinalizationPreview(BaseModel):
    etag: str = Field(description="The experiment's ETag at this preview; send it as `If-Match`")
    decision: Decision
    headline: Headline = Field(description="The headline after finalizing")
    units: int
    passing: list[str] = Field(description="The treatments whose gate would pass")
    consequences: list[str]


class PreviewColumn(BaseModel):
    name: str
    use: str | None = Field(description="What the design reads it for; null if it is ignored")
    found: bool
    empty_cells: int = Field(description="How many of its cells are empty or `NA`")
    examples: list[str | None] = Field(description="Its first cells")


class FilePreview(BaseModel):
    kind: FileKind = Field(description="The route to post it to")
    media_type: str = Field(description="The `Content-Type` that its name stands for")
    digest: str = Field(description="Its hash. As an `Idempotency-Key`, it keeps a file from counting twice")
    rows: int | None = Field(description="Null if the file could not be read to its end")
    columns: list[PreviewColumn]
    variants: dict[str, int] = Field(description="Rows by variant, for the commonest")
    errors: list[str] = Field(description="The first few reasons why it would be refused, by row")
    code: Code | None = Field(None, description="The `code` of that refusal; null if there are no errors")
