import re
from pathlib import Path

import pytest

from alphaledger.cli import main
from alphaledger.settings import Settings

MANUAL = Path(__file__).parents[2] / "docs/reference/settings.md"


def test_the_manual_lists_every_setting_with_its_default():
    rows = re.findall(r"^\| `([A-Z_]+)` \| (?:`(.+?)`|none)", MANUAL.read_text(), re.M)
    assert dict(rows) == {
        field.validation_alias or f"ALPHALEDGER_{name.upper()}": ""
        if field.default is None
        else str(field.default).lower()
        for name, field in Settings.model_fields.items()
    }


def test_values_are_read_as_people_write_them(monkeypatch):
    monkeypatch.setenv("ALPHALEDGER_ADMIN_TOKEN", "from-a-file\n")
    monkeypatch.setenv("DATABASE_URL", "sqlite:///a.db\r\n")
    monkeypatch.setenv("ALPHALEDGER_LOG_LEVEL", "WARNING")
    monkeypatch.setenv("ALPHALEDGER_RAW_ROWS_DAYS", "")
    read = Settings()
    assert (read.admin_token.get_secret_value(), read.database_url) == ("from-a-file", "sqlite:///a.db")
    assert (read.log_level, read.raw_rows_days) == ("warning", None)


def test_a_wrong_setting_is_named_before_anything_is_created(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/a.db")
    monkeypatch.setenv("ALPHALEDGER_RAW_ROWS_DAYS", "-1")
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "--port", "0"])
    assert "raw_rows_days" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
