"""One module for each format of scan. Each imports its library only when it meets such a file."""
