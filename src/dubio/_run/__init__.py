"""A run: how it is fitted from the out-of-fold record, described and saved."""
