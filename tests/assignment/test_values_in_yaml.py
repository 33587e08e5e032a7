"""What an app gets for a variant is JSON, although the rest of a YAML design is read as text."""

import json

from alphaledger.client.documents import read_document, read_value

TYPED = """{off: false, 7: True, quoted: "false", more: {sizes: [2, -0.5, 1e3], code: 007, word: no}}"""
MEANT = {"off": False, "7": True, "quoted": "false"}
MEANT |= {"more": {"sizes": [2, -0.5, 1000.0], "code": "007", "word": "no"}}


def test_unquoted_booleans_and_numbers_reach_the_app_as_such(tmp_path):
    file = tmp_path / "design.yml"
    file.write_text(f"exclude: {{values: 1.10}}\nassignment:\n  force: {{17: 7}}\n  values: {TYPED}\n")
    assignment = {"force": {"17": "7"}, "values": MEANT}
    assert json.dumps(read_document(file)) == json.dumps(
        {"exclude": {"values": "1.10"}, "assignment": assignment}
    )
    assert read_value(TYPED, "assignment.values") == MEANT
    assert read_value(f"{{values: {TYPED}}}", "assignment") == {"values": MEANT}
    assert read_value("{17: 7}", "assignment.force") == {"17": "7"}
