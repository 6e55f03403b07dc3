"""What the user says is alike: each kind gives graphs, neighbours and a validation score."""
