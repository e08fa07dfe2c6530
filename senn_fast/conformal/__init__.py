"""Rules, calibration, sets, metrics and storage. The public names are in ``senn_fast`` itself."""
