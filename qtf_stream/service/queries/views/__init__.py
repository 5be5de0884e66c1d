"""Each view computes the response to one route, from the result cache and the query."""
