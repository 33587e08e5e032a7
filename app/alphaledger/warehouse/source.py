"""A source file: an experiment's definitions, and the engine that holds their tables."""

from pathlib import Path

from pydantic import ConfigDict, Field, SecretStr

from alphaledger.schemas.base import Count, Identifier
from alphaledger.warehouse.definitions import Definitions


class Source(Definitions):
    model_config = ConfigDict(hide_input_in_errors=True)

    experiment: Identifier
    connection: SecretStr = Field(SecretStr("duckdb://"), description="An Ibis URL; may hold ${VARIABLES}")
    erased: Count = Field(0, description="How many units may be deleted from the assignments between runs")
    folder: Path = Field(
        Path(), description="Where relative paths start; itself relative to the source's file"
    )
