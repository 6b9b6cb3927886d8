"""How good a mask is: ``audit`` asks a person at random points, and ``evaluate`` has the truth."""
