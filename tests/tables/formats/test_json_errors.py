import pytest

from alphaledger.errors import Invalid
from alphaledger.tables.read import Column, read_table

JSON, NDJSON = "application/json", "application/x-ndjson"
COLUMNS = [Column("unit", "text"), Column("spend", "number")]


def read(media_type, *rows):
    text = f"[{','.join(rows)}]" if media_type == JSON else "\n".join(rows)
    return read_table(text.encode(), media_type, COLUMNS)


@pytest.mark.parametrize("media_type", [JSON, NDJSON])
def test_a_repeated_key_that_is_not_read_does_not_hide_a_repeated_column(media_type):
    with pytest.raises(Invalid, match="more than once") as refusal:
        read(media_type, '{"unit":"a","spend":1,"note":1,"note":2}', '{"unit":"b","spend":1,"spend":900}')
    assert (refusal.value.row, refusal.value.field) == (2, "spend")


@pytest.mark.parametrize("media_type", [JSON, NDJSON])
def test_a_nested_object_may_repeat_a_key_with_a_columns_name(media_type):
    assert read(media_type, '{"unit":"a","spend":3,"cart":{"spend":1,"spend":2}}').rows() == [("a", 3.0)]


def test_json_is_called_cut_off_wherever_it_ends():
    whole = '[{"unit":"é\\u00e9\\"",\n "spend":-1.5e3, "more":[true,null,NaN,{}]}\n]'.encode()
    assert read_table(whole, JSON, COLUMNS)["spend"].to_list() == [-1500]
    for end in range(1, len(whole)):
        with pytest.raises(Invalid, match="is cut off"):
            read_table(whole[:end], JSON, COLUMNS)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'[{"unit":"a","spend":1}}', "not valid"),
        (b'[{"unit":"\xe9","spend":1}]', "not UTF-8"),
        (b'[{"unit":' + b"[" * 300 + b"]" * 300 + b"}]", "nested more than 200"),
    ],
)
def test_other_errors_name_their_own_cause(body, cause):
    with pytest.raises(Invalid, match=cause):
        read_table(body, JSON, COLUMNS)
