"""Arrays, lazy rows, memory, sampling and reporting: nothing here knows of the papers."""
