"""The events feed: take events and exposures, keep them, and see that the results follow them."""
