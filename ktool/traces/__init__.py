"""Files that other tools wrote about a run. Each is read here, and then played in a worker as a script would be."""
