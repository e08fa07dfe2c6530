"""What every part builds on: arrays, checks of options, batches, files and the quantile."""
