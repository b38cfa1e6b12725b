"""The memory tracer. `start` builds native/ and runs the program under it; `finish` makes one recording of the logs."""
