"""The lines that an app needs to assign, expose and track the users of an experiment."""

import json

from alphaledger.assignment.features import Feature
from alphaledger.schemas.assignment import PERSON_ATTRIBUTES, SERVICE_URL
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.population import filtered_columns

JAVASCRIPT = """\
// npm install @growthbook/growthbook
import {{ GrowthBook }} from "@growthbook/growthbook";
import {{ growthbookTrackingPlugin }} from "@growthbook/growthbook/plugins";

const gb = new GrowthBook({{
  apiHost: "{url}",
  clientKey: "EVENTS_TOKEN",
  attributes: {{ {attributes} }},
  plugins: [growthbookTrackingPlugin({{ ingestorHost: "{url}" }})],
}});
await gb.init({{ timeout: 1000 }});
const variant = gb.getFeatureValue({id}, {default}); // This reports the exposure.
gb.logEvent({event}, {properties}); // Call this when it happens.
"""
PYTHON = """\
# pip install growthbook requests
from growthbook import GrowthBook
from growthbook.plugins import growthbook_tracking_plugin

gb = GrowthBook(
    api_host="{url}",
    client_key="EVENTS_TOKEN",
    cache_ttl=30,
    attributes={{{attributes}}},
    plugins=[growthbook_tracking_plugin(ingestor_host="{url}", batch_timeout=0.1)],
)
variant = gb.get_feature_value({id}, {default})  # This reports the exposure.
gb.log_event({event}, {properties})  # Call this when it happens.
gb.destroy()  # At the end of the request.
"""


def for_experiment(view: Experiment) -> dict[str, str]:
    """Write the lines for each language. Names go in as literals, so none can be taken for code."""
    feature = Feature.of(view)
    assert feature
    by, audience = feature.assignment.by, filtered_columns(feature.assignment.audience or {})
    columns = [column for metric in view.metrics for column in metric.event_columns.values()]
    column = next(column for column in columns if not column.before)
    default = feature.value(feature.default)
    shared = {
        "url": SERVICE_URL,
        "id": json.dumps(view.id),
        "event": json.dumps(column.event_steps[-1].event),
        "properties": json.dumps({column.value: 1} if column.value else {}),
    }
    # Events are tracked under a person's attribute, so the unit's id has to be in one of those too.
    ids = [by] if by in PERSON_ATTRIBUTES else ["id"] if view.columns.cluster else ["id", by]

    def attributes(id: str) -> str:
        pairs = dict.fromkeys([*ids, by, *audience], '"..."') | dict.fromkeys(ids, id)
        return ", ".join(f"{json.dumps(name)}: {value}" for name, value in pairs.items())

    return {
        "javascript": JAVASCRIPT.format(
            attributes=attributes("String(userId)"), default=json.dumps(default), **shared
        ),
        "python": PYTHON.format(attributes=attributes("str(user_id)"), default=repr(default), **shared),
    }
