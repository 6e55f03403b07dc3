"""From raw tables to similar cases: the coding of columns, and the kernel that weighs them."""
