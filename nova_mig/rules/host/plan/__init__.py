"""The planners, the policies that hold steps back, and the check of every plan."""
