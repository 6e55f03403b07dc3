"""What two or more folders use."""
