"""`python openapi/write.py` rewrites openapi.json from the routes."""

import json
from pathlib import Path

from alphaledger.server.app import create_app

Path(__file__).with_name("openapi.json").write_text(json.dumps(create_app().openapi(), indent=1) + "\n")
