"""Every public feature, through each interface and at each shape, beside its floor or its peer."""
