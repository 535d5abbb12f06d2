"""One module a command. Each defines a click `command` and imports its heavy parts only when it runs."""
