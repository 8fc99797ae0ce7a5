"""Records and rules that every layer shares."""
