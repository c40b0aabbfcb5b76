# Two small frozen encoders and all views: the defaults as they stand.
