"""The server's settings, from the environment."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 2**20
Address = Annotated[str, Field(pattern=r"^https?://[^\s/?#]+(/[^\s?#]*)?$")]


class Settings(BaseSettings):
    # A secret that was kept in a file often ends in a line break.
    model_config = SettingsConfigDict(
        env_prefix="ALPHALEDGER_", env_ignore_empty=True, validate_by_name=True, str_strip_whitespace=True
    )

    database_url: str = Field("sqlite:///alphaledger.db", validation_alias="DATABASE_URL", repr=False)
    database_connections: int = Field(16, ge=1)
    database_timeout_seconds: float = Field(30, ge=0, le=86_400)
    admin_token: SecretStr | None = None
    webhooks_allow_private: bool = False
    raw_rows_days: float | None = Field(None, ge=0, le=36_500)
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    shutdown_seconds: int = Field(60, ge=1)

    public_url: Address | None = None
    oidc_issuer: Address | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid email profile"
    oidc_groups_claim: str = "groups"
    session_hours: float = Field(12, gt=0, le=24 * 90)

    max_body_bytes: int = Field(128 * MIB, ge=1)
    max_decompressed_bytes: int = Field(1024 * MIB, ge=1)
    max_summary_bytes: int = Field(32 * MIB, ge=1)
    max_document_bytes: int = Field(MIB, ge=1)
    max_document_values: int = Field(20_000, ge=1)
    max_rows: int = Field(10_000_000, ge=1)
    max_variants: int = Field(50, ge=2)
    max_metrics: int = Field(200, ge=1)
    max_phases: int = Field(1000, ge=1)
    max_totals: int = Field(100_000, ge=2)

    max_buffered_bytes: int = Field(512 * MIB, ge=1)
    concurrent_bodies: int = Field(2, ge=1)
    body_timeout_seconds: float = Field(30, gt=0)
    least_body_rate: int = Field(32 * 1024, ge=1)
    unit_cache_bytes: int = Field(1024 * MIB, ge=0)

    events_days: float | None = Field(None, ge=0, le=36_500)
    events_per_second: float = Field(10_000, gt=0)
    refresh_events: bool = True
    refresh_lag_seconds: float = Field(60, gt=0, le=86_400)
    refresher_memory_bytes: int = Field(2048 * MIB, ge=64 * MIB)

    @model_validator(mode="after")
    def _sign_on_is_complete(self) -> Self:
        needed = "oidc_issuer", "oidc_client_id", "oidc_client_secret", "public_url"
        missing = [f"ALPHALEDGER_{name.upper()}" for name in needed if not getattr(self, name)]
        if missing and (self.oidc_issuer or self.oidc_client_id or self.oidc_client_secret):
            raise ValueError(f"single sign-on also needs {' and '.join(missing)}")
        return self
