"""A run as people read it: a page, a summary and exports, all from the store alone."""
