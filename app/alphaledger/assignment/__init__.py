"""Assigning units to variants, through the payload that GrowthBook's SDKs read."""
