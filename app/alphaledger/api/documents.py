"""A JSON body, bounded before it is validated."""

from typing import Any

from fastapi import Request

from alphaledger.errors import Invalid


class DocumentRequest(Request):
    async def json(self) -> Any:
        """Three bytes can be a value at fault, and describing each fault takes a thousand times as many."""
        document, limit = await super().json(), self.app.state.service.settings.max_document_values
        values = [document]
        for value in values:
            if isinstance(value, dict | list):
                values += value.values() if isinstance(value, dict) else value
            if len(values) > limit:
                raise Invalid(f"the body holds more than the limit of {limit:,} values")
        return document
