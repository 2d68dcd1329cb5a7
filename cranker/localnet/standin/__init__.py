"""A stand-in for the unpublished curta program, with models and runs for it."""
