"""The library of metric definitions that designs use."""
