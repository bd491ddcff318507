"""Jobs on Dask distributed. Only the extra `cluster` can import these modules."""
