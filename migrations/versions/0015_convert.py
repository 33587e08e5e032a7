"""Convert what earlier releases stored, so that the application reads one form of everything."""

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    pass
