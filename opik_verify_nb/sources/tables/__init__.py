"""Tables of results: DataFrames and the files that hold them."""
