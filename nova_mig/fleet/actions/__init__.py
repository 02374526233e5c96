"""How each kind of step is taken, and how the cloud shows that it has been."""
