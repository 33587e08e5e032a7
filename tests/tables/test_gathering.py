import zipfile

import pytest

from alphaledger.errors import Invalid
from alphaledger.tables.columns import Column
from alphaledger.tables.files.gathering import Gathered
from alphaledger.tables.files.sources import tables_in


def test_a_zipped_table_that_lacks_a_column_is_refused_with_its_code(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("june.csv", "variant,spend\na,1\n")
        archive.writestr("july.csv", "variant,amount\nb,2\n")
    columns = [Column("variant", "text"), Column("spend", "number")]
    with pytest.raises(Invalid, match=r'^"july.csv": column "spend" is missing.*; if it is not') as refusal:
        Gathered.of(tables_in([tmp_path / "export.zip"]), columns, "variant", ["a", "b"])
    assert refusal.value.code == "missing_columns"
