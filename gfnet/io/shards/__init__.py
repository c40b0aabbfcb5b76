"""One table in many files, its *shards*, which is read a piece at a time and never held in memory whole."""
