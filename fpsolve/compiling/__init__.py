"""numba's compiler, with a cache that any number of jobs and processors can share."""
