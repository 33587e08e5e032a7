"""An experiment's life: register, amend and finalize it, and present its results."""
