"""Files as people save them, each read into a `Table`."""
