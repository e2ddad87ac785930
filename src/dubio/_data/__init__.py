"""From folders, tables and images to a checked data set. It needs no torch."""
