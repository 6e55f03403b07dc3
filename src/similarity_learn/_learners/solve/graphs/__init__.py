"""Which rows are joined: CSML's two graphs, and IEM's neighbourhoods."""
