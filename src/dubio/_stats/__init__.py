"""Arrays in, arrays out: everything that happens after the network has run."""
