"""Other servers, each given the same model and set up as its own docs advise."""
