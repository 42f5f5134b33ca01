"""The watershed, mean shift and Felzenszwalb methods, as compared by Hanbury 2008."""
