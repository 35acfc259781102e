"""Tables in, checked and padded arrays out."""
