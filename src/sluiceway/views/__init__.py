"""Pictures of runs and flows: graphs, HTML pages and terminal views. They only read."""
