"""The wire format and its typed client. Nothing here needs torch."""
