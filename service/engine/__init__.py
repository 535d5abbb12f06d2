"""Messages in, results and events out, with no clock and no I/O. Live workers and recordings drive the same code."""
