"""The SQL join of exposures and events, which `sync` and the events refresher share."""
