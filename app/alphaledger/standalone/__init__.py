"""`alphaledger analyse`: from finished files to a result, with no service and no design."""
