"""Which parameters a function or a model can identify. Nothing here knows of fits."""
