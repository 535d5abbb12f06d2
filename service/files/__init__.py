"""Reading signals from files as people have them, and writing results to files."""
