"""How operators are defined, and the graph that calling them builds."""
