"""Reading, splitting and segmenting a corpus, and choosing its keywords."""
