"""The fast path for the L1 penalty: one variable enters or leaves the support at a time."""
