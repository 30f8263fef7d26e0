"""A problem on a mesh, as the operators of its weak form."""
