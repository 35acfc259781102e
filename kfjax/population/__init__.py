"""How parameters are distributed over participants, for EM, NUTS and recovery alike."""
