"""The records that the other packages pass around and store."""
