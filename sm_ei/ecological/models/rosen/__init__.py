"""The Dirichlet-multinomial model of Rosen, Jiang, King and Tanner (2001)."""
