"""`kf.read`: files and data frames in, a checked `Study` out."""
